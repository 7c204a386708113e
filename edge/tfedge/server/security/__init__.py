"""Authentication, authorization and request limits."""
