"""Accuracy on real and simulated data."""
