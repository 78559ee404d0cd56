"""Chooses a file's entry points, runs them, and turns what the autograd model saw into events."""
