"""The tables of the HandFoldingNet and TMBNet papers."""
