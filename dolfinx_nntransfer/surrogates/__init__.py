"""Mesh-free fits, their files and the torch module."""
