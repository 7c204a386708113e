"""Access control: one event for each sample file, or for each presentation of a hand to a camera."""
