"""The op registry: semantics, error bounds and input strategies."""
