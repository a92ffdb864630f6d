"""Step 4: each node is judged alone."""
