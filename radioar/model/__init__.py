"""The PyTorch reference model."""
