"""Tracking hands across the frames of a stream."""
