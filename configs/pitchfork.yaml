# As a passes zero, one minimum splits into two, at plus and minus sqrt(a).
cost: x**4/4 - a*x**2/2
bounds: {x: [-2, 2]}
starts: 64
sweep:
  a: {linspace: [-1, 2, 61]}
