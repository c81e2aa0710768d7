"""Reading dolfinx meshes and spaces as arrays, and writing values back."""
