"""TMBNet, its baselines and their losses."""
