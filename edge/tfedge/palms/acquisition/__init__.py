"""Acquisition: from a frame to a palm ROI, or to a reason code."""
