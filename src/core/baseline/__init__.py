"""Baselines: their entries, their file, and what a run changes in one."""
