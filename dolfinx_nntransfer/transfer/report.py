"""What a transfer tells its caller."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """The outcome of one transfer. The numbers are over all ranks.

    Attributes:
        num_outside: How many distinct target points lie beyond the source.
        outside: A read-only mask over ``u.x.array``: the dofs that depend on such a point.
        limited: The share of values for which the limiter held the network's correction back.
        error_estimate: A cautious root-mean-square estimate of how far the values are from the
            smooth field that the source samples, in its units. None if no network was used.
        dropped: With ``conserve=True``, each component's source integral beyond the target.
    """

    num_outside: int
    outside: np.ndarray
    limited: float
    error_estimate: float | None
    dropped: np.ndarray | None = None

    def __repr__(self) -> str:
        estimate = "None" if self.error_estimate is None else f"{self.error_estimate:.1e}"
        return (
            f"Report(num_outside={self.num_outside}, limited={self.limited:.1%}, "
            f"error_estimate={estimate})"
        )
