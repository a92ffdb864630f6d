"""The contract: what a backend must get right before its ops mean anything."""
