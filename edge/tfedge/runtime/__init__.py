"""Model files, their metadata, and runners for each device. This package is independent of hands and palms."""
