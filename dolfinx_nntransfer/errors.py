"""Exceptions that users catch."""


class OutsideSourceError(ValueError):
    """Points lie beyond the source, and ``outside=`` does not say what to do there."""
