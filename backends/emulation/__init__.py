"""Weak and failing devices, emulated on the real API calls below a backend."""
