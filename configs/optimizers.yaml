# Optimizers on Rosenbrock's valley. The first three need a rate; the others choose their own steps.
cost: rosenbrock
bounds: [[-2, 2], [-1, 3]]
starts: 256
max_steps: 20000
sweep:
  - method: [gd, momentum, adam]
    learning_rate: {geomspace: [1e-4, 1e-1, 7]}
  - method: [bfgs, lbfgs, newton]
