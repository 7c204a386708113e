"""Gestures in a single pose: the built-in ones, and those that a user defines by examples."""
