# A cost in Python. `file.py:function` runs that file, so use only configs that you trust.
cost: ../experiments/custom_cost.py:energy
args: {tilt: 0.3}
bounds: {angle: [-3.2, 3.2], stretch: [0.2, 3]}
