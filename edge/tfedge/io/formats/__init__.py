"""Decoders of the file formats that hold images, arrays, tables, point clouds and calibrations."""
