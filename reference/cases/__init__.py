"""Generating, describing and simplifying the cases of any op."""
