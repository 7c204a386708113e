"""Simulated hands, scenes and depth sensors."""
