"""What Rainbow's descendants add to it."""
