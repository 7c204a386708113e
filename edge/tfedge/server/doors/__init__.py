"""The doors of a server: each has a camera, a decision thread, a display and a badge reader."""
