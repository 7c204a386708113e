"""Preprocessing and acquisition for global-embedding models."""
