# The lightest coil spring that meets four limits (Arora, 1989).
cost: (turns + 2)*coil*wire^2
bounds: {wire: [0.05, 2], coil: [0.25, 1.3], turns: [2, 15]}
constraints:
  - coil^3*turns >= 71785*wire^4                     # deflection
  - (4*coil - wire)*coil/(12566*wire^3*(coil - wire)) + 1/(5108*wire^2) <= 1   # shear stress
  - 140.45*wire >= coil^2*turns                      # surge frequency
  - wire + coil <= 1.5                               # diameter
