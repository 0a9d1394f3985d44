"""Back ends: each turns the networks' PyTorch modules into engines."""
