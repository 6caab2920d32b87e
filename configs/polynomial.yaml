# A line against polynomials. The points are synthetic: experiments/polynomial.py makes them.
model: polynomial
degrees: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]
data: data/parabola.csv
