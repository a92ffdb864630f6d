"""What the references of both op families share."""
