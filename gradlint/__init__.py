"""Finds the in-place write that breaks a PyTorch backward pass."""

__version__ = "0.1.0"
