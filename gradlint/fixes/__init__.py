"""Codemods, and the loop that applies them and checks the result."""
