# A line, step by step. The points are synthetic: experiments/line_fit.py makes them.
model: a*x + b
data: data/line.csv
guess: {a: 0, b: 0}
method: gd
learning_rate: 0.0025
record: true
