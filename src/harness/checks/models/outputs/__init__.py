"""Step 5: the outputs of whole runs are judged."""
