"""Timing, inputs and data sets that several benchmarks use."""
