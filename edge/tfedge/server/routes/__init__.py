"""The HTTP routes. `security/middleware.py` authorizes each request before any of them runs."""
