"""Sequential quadratic programming in a trust region: the method for constraints."""
