"""The settings of a run, from flags and from pyproject.toml."""
