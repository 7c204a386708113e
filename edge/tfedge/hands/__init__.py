"""Hands in depth frames and point clouds."""
