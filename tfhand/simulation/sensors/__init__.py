"""Noise and artifacts of depth sensors."""
