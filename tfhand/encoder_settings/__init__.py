"""What validation, training and export need to know about each encoder. Importing this does not load Keras."""
