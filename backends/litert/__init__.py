"""LiteRT: its CPU kernels, its XNNPACK delegate and its GPU accelerator."""
