"""Two models on the same inputs: how far apart they end, and where they part."""
