"""What an op's strategy is written with: shapes, choices and values."""
