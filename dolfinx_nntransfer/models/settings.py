"""The four models, as frozen settings. A field left at ``None`` is chosen on held-out samples."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, Literal


@dataclass(frozen=True)
class LocalRBFELM:
    """The default model: a small RBF-ELM on each patch of samples. Linear in cost."""


@dataclass(frozen=True)
class _Global:
    """What the three networks that are trained in torch share."""

    _: KW_ONLY
    device: str = "cpu"
    dtype: Literal["float64", "float32"] = "float64"

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", str(self.device))
        name = getattr(self.dtype, "__name__", str(self.dtype)).removeprefix("torch.")
        object.__setattr__(self, "dtype", name)
        self._choice("dtype", "float64", "float32")
        self._count("seed", 0)

    def _refuse(self, field: str, wanted: str) -> ValueError:
        given = getattr(self, field)
        return ValueError(f"{type(self).__name__}: {field} must be {wanted}, not {given!r}")

    def _choice(self, field: str, *choices: str) -> None:
        if getattr(self, field) not in choices:
            raise self._refuse(field, " or ".join(map(repr, choices)))

    def _count(self, field: str, least: int) -> None:
        if not _is_count(getattr(self, field), least):
            raise self._refuse(field, f"an integer of at least {least}")
        object.__setattr__(self, field, int(getattr(self, field)))

    def _positive(self, field: str, wanted: str = "a positive number") -> None:
        value = getattr(self, field)
        if (
            isinstance(value, bool)
            or not isinstance(value, Real)
            or not 0 < float(value) < math.inf
        ):
            raise self._refuse(field, wanted)
        object.__setattr__(self, field, float(value))

    def _layers(self, count: int | None) -> None:
        given: Any = getattr(self, "hidden")  # noqa: B009
        widths = tuple(given) if hasattr(given, "__iter__") else ()
        if not widths or count not in (None, len(widths)) or not all(map(_is_count, widths)):
            raise self._refuse("hidden", f"a tuple of {count or 'one or more'} layer widths")
        object.__setattr__(self, "hidden", tuple(map(int, widths)))


def _is_count(value: Any, least: int = 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


@dataclass(frozen=True)
class RBFELM(_Global):
    """One layer of Gaussian units exp(-gamma |x - c|^2), output weights by least squares.

    Attributes:
        centers: The number of units.
        gamma: One over the squared width, in the units of the mesh; or ``"neighbors"``, which
            gives each unit a width in proportion to the distance to its neighbouring centres.
        seed: Fixes the centres and the held-out samples.
        placement: Centres are drawn from the ``"nodes"``, spread ``"uniform"``-ly over the region
            that the samples fill, or found by ``"kmeans"``.
        train_steps: Gradient steps on the centres and widths.
        device: The torch device that trains the network.
        dtype: The precision of training.
    """

    centers: int | None = None
    gamma: float | Literal["neighbors"] | None = None
    seed: int = 0
    placement: Literal["nodes", "uniform", "kmeans"] | None = None
    train_steps: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.centers is not None:
            self._count("centers", 1)
        if self.gamma not in (None, "neighbors"):
            self._positive("gamma", "a positive number or 'neighbors'")
        if self.placement is not None:
            self._choice("placement", "nodes", "uniform", "kmeans")
        self._count("train_steps", 0)


@dataclass(frozen=True)
class ELM(_Global):
    """Two fixed random layers of sin(pi x) units, output weights by least squares.

    Attributes:
        hidden: The widths of the two layers.
        weight_range: Weights are uniform in [-weight_range, weight_range], and act on coordinates
            in the units of the mesh.
        seed: Fixes the weights and the held-out samples.
        device: The torch device that trains the network.
        dtype: The precision of training.
    """

    hidden: tuple[int, int] | None = None
    weight_range: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden is not None:
            self._layers(2)
        if self.weight_range is not None:
            self._positive("weight_range")


@dataclass(frozen=True)
class MLP(_Global):
    """A tanh network with Xavier weights, trained by Adam and then L-BFGS.

    Attributes:
        hidden: The widths of the hidden layers.
        adam_steps: The most Adam steps. Each stage ends early when its loss stagnates.
        lbfgs_steps: The most L-BFGS iterations.
        seed: Fixes the initial weights and the held-out samples.
        learning_rate: Adam's first step size, which falls to zero along a cosine.
        progress: Show a progress bar on rank 0, once training has taken a few seconds.
        device: The torch device that trains the network.
        dtype: The precision of training.
    """

    hidden: tuple[int, ...] | None = None
    adam_steps: int = 1000
    lbfgs_steps: int = 2000
    seed: int = 0
    learning_rate: float = 5e-3
    progress: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden is not None:
            self._layers(None)
        self._count("adam_steps", 0)
        self._count("lbfgs_steps", 0 if self.adam_steps else 1)
        self._positive("learning_rate")


Model = LocalRBFELM | RBFELM | ELM | MLP
