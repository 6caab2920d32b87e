# Sales against TV and radio spending, from "An Introduction to Statistical Learning"
# (James, Witten, Hastie and Tibshirani). For a local copy: --set data=FILE
model: linear
data: https://www.statlearning.com/s/Advertising.csv
x: [TV, radio]
y: sales
standardize: true
