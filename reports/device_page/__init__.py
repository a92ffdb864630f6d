"""The static folder that checks a model on a visitor's device."""
