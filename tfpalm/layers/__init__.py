"""Keras layers of the palm networks."""
