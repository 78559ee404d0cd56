"""Names the guilty write in a running program."""
