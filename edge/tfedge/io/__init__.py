"""Readers for user input, and atomic file output."""
