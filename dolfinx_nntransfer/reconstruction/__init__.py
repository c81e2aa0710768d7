"""A smoother field than the finite element function: patches, kinks, weights, the limiter."""
