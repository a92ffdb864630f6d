"""The types that all layers share, with their file formats."""
