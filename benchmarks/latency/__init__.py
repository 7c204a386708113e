"""Latency of calls, commands and ops."""
