"""Accuracy and speed benchmarks. Run one with `python -m benchmarks SUITE`."""
