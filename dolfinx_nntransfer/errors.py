"""Exceptions that users catch."""


class OutsideSourceError(ValueError):
    """Points lie beyond the source, and ``outside=`` does not say what to do there."""


class FitError(ValueError):
    """A global network predicts held-out samples little better than a constant does."""
