"""Training infrastructure for hands and palms: run directories, a resumable `fit`, precision and optimizers."""
