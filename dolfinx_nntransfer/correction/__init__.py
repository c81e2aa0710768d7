"""What the network adds to the finite element value: patches, fits and the limiter."""
