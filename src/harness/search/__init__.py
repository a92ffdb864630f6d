"""From failures to findings: shrinking, confirming and grouping."""
