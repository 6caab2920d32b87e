# One global and one local minimum. Many starts find both, and say which is which.
cost: 2*x**2*cos(x) - 5*x
bounds: {x: [-5, 5]}
starts: 1024
