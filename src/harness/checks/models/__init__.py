"""Loading, warming up and judging whole models."""
