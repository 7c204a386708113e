"""Enrollment: collecting samples and building templates."""
