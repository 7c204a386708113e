"""HandFoldingNet and the detector."""
