"""The transfer between function spaces: set-up, correction, limiter, conservation, matrix."""
