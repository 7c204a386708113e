"""Simulated subjects and their palm samples."""
