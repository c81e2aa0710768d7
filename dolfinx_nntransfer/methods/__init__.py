"""The ways to move a field, each an operator onto one sub-space of the target."""
