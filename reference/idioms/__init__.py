"""The idioms that graphs are grown from, by family."""
