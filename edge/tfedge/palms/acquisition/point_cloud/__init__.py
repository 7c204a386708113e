"""Acquisition from 3-D scans."""
