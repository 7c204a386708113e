"""Labeled recordings, and the cache of their hand crops."""
