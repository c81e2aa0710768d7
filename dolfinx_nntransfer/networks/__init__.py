"""The networks: arrays in, arrays out, no dolfinx."""
