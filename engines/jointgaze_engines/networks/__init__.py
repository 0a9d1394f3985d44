"""Each network, defined once as a PyTorch module."""
