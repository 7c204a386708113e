"""Palm recognition: from a file, an array or a frame to a match decision."""
