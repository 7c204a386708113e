"""Comparison of a probe with templates, and thresholds on the scores."""
