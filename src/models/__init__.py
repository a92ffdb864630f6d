"""Model files in, one graph of registered ops out."""
