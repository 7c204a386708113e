"""The gallery file, its encryption and its audit log."""
