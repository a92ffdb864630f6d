"""The patterns that LiteRT's converter writes."""
