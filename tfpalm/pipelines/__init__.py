"""The signatures of a palm model file that are not networks: `acquire`, and those that compare and fuse codes."""
