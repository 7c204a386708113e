"""Evaluation and threshold calibration of palm models."""
