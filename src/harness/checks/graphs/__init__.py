"""The graphs suite."""
