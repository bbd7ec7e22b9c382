"""Plain NumPy that reads like the equations, for the core to be tested against."""
