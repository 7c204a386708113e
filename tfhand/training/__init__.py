"""Training the pose network and the detector."""
