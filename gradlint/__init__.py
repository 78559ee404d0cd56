"""Finds the in-place write that breaks a PyTorch backward pass."""
