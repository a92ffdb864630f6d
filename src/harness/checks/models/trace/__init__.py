"""Step 1: the reference runs the model."""
