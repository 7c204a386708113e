"""Training palm networks."""
