"""Scoring hand models against labels."""
