# Gradient descent settles in a minimum only while the rate is below 2/f'' there:
# 0.05286 for the global minimum, and 0.07035 for the local one.
cost: 2*x**2*cos(x) - 5*x
bounds: {x: [-5, 5]}
starts: 1024
method: gd
max_steps: 2000
sweep:
  learning_rate: {geomspace: [1e-3, 0.3, 64]}
