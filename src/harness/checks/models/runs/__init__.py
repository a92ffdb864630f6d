"""Step 3: the backend loads the model and runs it."""
