"""The one place that decides whether an output is right."""
