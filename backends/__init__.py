"""The backend interface, discovery, and the built-in backends."""
