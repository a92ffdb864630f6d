"""Runs cases in workers, judges the answers and shrinks the failures."""
