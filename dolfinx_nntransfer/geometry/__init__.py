"""Point location and pull-back, on arrays."""
