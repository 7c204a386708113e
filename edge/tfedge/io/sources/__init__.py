"""Frame sources: files, recordings and live cameras."""

from tfedge.io.sources.factory import can_have_depth, find_sources, is_live, is_stream, open_source
from tfedge.io.urls import redact_urls

__all__ = ["can_have_depth", "find_sources", "is_live", "is_stream", "open_source", "redact_urls"]
