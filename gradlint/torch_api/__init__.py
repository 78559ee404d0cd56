"""What each torch name does: a measured table, and an overlay for what probing cannot see."""
