"""ATen's ops as registered ops: their strategies, their dtypes, and their meaning by the table."""
