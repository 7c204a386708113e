"""The Keras layers of HandFoldingNet and of its geometric preprocessing."""
