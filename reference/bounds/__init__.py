"""Values that carry their error, and the arithmetic on them."""
