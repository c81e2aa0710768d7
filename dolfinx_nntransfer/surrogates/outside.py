"""What a surrogate may do at points far from its samples."""

from numbers import Number
from typing import Any, Literal

Outside = Literal["raise", "nearest"] | complex
CHOICES = "outside='nearest' for the value at the nearest sample, or a number such as np.nan"


def check_outside(outside: Any, is_complex: bool) -> Outside:
    """A valid ``outside=`` as a string or a Python number."""
    if isinstance(outside, str) and outside in ("raise", "nearest"):
        return outside  # type: ignore[return-value]
    if not isinstance(outside, Number) or isinstance(outside, bool):
        raise ValueError(f"outside={outside!r} is not a choice: pass outside='raise', {CHOICES}")
    fill = complex(outside)  # type: ignore[call-overload]
    if fill.imag and not is_complex:
        raise ValueError(f"outside={outside!r} is complex, but the values are real")
    return fill if fill.imag else fill.real
