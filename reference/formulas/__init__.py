"""Plain NumPy formulas as references, run on values that carry their error."""
