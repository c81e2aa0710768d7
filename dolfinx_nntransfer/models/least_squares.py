"""Output weights by a blockwise, distributed QR factorisation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mpi4py import MPI

import numpy as np
import scipy.linalg

from dolfinx_nntransfer.models.layers import Network, blocks, features
from dolfinx_nntransfer.models.samples import Samples
from dolfinx_nntransfer.models.settings import ELM, RBFELM
from dolfinx_nntransfer.models.tensors import array, tensor, tensors, torch
from dolfinx_nntransfer.models.trials import Trial, refuse_if_slow, too_large
from dolfinx_nntransfer.parallel.communicators import agreed, reduce

Hidden = dict[str, np.ndarray]

# The most units in a layer: the factorisation holds about eight squares of this size (4 GB).
_MOST_UNITS = 8000
# Entries of a block of rows. Taller blocks refactorise the triangle less often, in more memory.
_BLOCK = 2**23
# Rows whose features are computed at once, so that temporaries stay in the cache.
_ROWS = 128
# The least ridge, in rounding errors of the largest column. It acts as the pseudoinverse's cut-off.
_LEAST_RIDGE = 1.0
# The multiples of the least ridge that are tried: more cost a small factorisation each.
_RIDGES = (1.0, 1e3, 1e6, 1e8, 1e10, 1e12, 1e14)
# Fewer held-out samples than this may favour any ridge by chance, so it then stays this small.
_FEWEST_TO_SMOOTH, _GENTLE = 4, 1e-6
# Settings are compared on at most this many samples a unit; more would only cost time.
_SEARCH_SAMPLES = 6
# A search along one setting ends after this many steps without gain.
_PATIENCE = 2


@dataclass(frozen=True)
class Solver:
    """Fits the output layer of one model to one trial's samples. Its methods are collective."""

    kind: str
    model: RBFELM | ELM
    trial: Trial

    def refuse_if_large(self, units: int, solves: int = 1) -> None:
        """Raise, before any work, if a layer of this width cannot be fitted."""
        if units > _MOST_UNITS:
            raise too_large(self.model, f"{units} units in a layer; the limit is {_MOST_UNITS}")
        refuse_if_slow(self.model, self.trial.samples, solves * (2 * units**2 + 1000 * units))

    def choose(
        self, units: int, ladders: Iterable[tuple[Callable[[float], Hidden], Sequence[float]]]
    ) -> Hidden:
        """The hidden layers with the least held-out error.

        Each ladder makes hidden layers from one number, and lists the numbers to try in turn.
        """
        share = _SEARCH_SAMPLES * units / self.trial.training.count()
        training = self.trial.training
        training = training.where(training.keys <= max(share * 2.0**64, training.draw(1)[0][0]))
        results: list[tuple[float, int, Hidden]] = []
        for make, settings in ladders:
            errors: list[float] = []
            for setting in settings:
                hidden = make(setting)
                errors.append(self._best(hidden, self.triangle(hidden, training), _RIDGES)[0])
                results.append((errors[-1], len(results), hidden))
                stalled = len(errors) - 1 - np.argmin(errors) >= _PATIENCE
                if not errors[-1] or (stalled and min(errors) < 0.1):
                    break
        return min(results)[2]

    def fit(self, hidden: Hidden, choose_ridge: bool) -> tuple[Network, float]:
        """The network on all samples, and the error that it had before it saw the held-out ones."""
        triangle = self.triangle(hidden, self.trial.training)
        share, ridge, largest = self._best(hidden, triangle, _RIDGES if choose_ridge else (1.0,))
        triangle = self.triangle(hidden, self.trial.held_out, triangle)
        return replace(self.solve(hidden, triangle, ridge), held_out_error=largest), share

    def triangle(self, hidden: Hidden, samples: Samples, start: Any = None) -> Any:
        """R of [1, features, values - mean] = QR with the rows of ``start`` on top, on rank 0."""
        comm, p = samples.comm, tensors(hidden, self.model)
        z = tensor((samples.x - hidden["shift"]) / hidden["scale"], self.model)
        values = tensor(samples.values - self.trial.mean, self.model)
        units = features(self.kind, p, z[:0], torch).shape[1]
        width = 1 + units + values.shape[1]
        with agreed(comm):
            result = start if start is not None and comm.rank == 0 else z.new_zeros(0, width)
            for rows in blocks(len(z), max(width, _BLOCK // width)):
                block = z.new_empty(width, len(result) + len(z[rows])).T  # LAPACK's order.
                block[: len(result)], new = result, block[len(result) :]
                new[:, 0], new[:, 1 + units :] = 1, values[rows]
                for part in blocks(len(new), _ROWS):
                    new[part, 1 : 1 + units] = features(self.kind, p, z[rows][part], torch)
                result = _factorise(block)
        step = 1
        while step < comm.size and comm.rank % step == 0:  # Merge in pairs, up a binary tree.
            if comm.rank % (2 * step):
                comm.send(array(result), comm.rank - step)
            elif comm.rank + step < comm.size:
                other = tensor(comm.recv(source=comm.rank + step), self.model)
                result = _factorise(torch.cat([result, other]))
            step *= 2
        return result

    def solve(self, hidden: Hidden, triangle: Any, ridge: float = 1.0) -> Network:
        """The network whose output layer minimises the ridged squares that ``triangle`` holds."""
        mean, comm = self.trial.mean, self.trial.samples.comm
        weights = np.zeros((triangle.shape[1] - len(mean), len(mean)))
        if comm.rank == 0:
            ridge *= _LEAST_RIDGE * float(np.finfo(self.model.dtype).eps)
            weights = _ridged(array(triangle), len(weights), ridge)
        weights = reduce(comm, weights, MPI.SUM)
        return Network(self.kind, hidden | {"output": weights[1:], "offset": mean + weights[0]})

    def _best(
        self, hidden: Hidden, triangle: Any, ridges: Sequence[float]
    ) -> tuple[float, float, np.ndarray]:
        """The least held-out error over the ridges, that ridge, and its largest errors."""
        most = 1 if self.trial.held_out.count() >= _FEWEST_TO_SMOOTH else _GENTLE
        ridges = [r for r in ridges if r * np.finfo(self.model.dtype).eps < most]
        layers = [self.solve(hidden, triangle, ridge).arrays for ridge in ridges]
        together = {name: np.hstack([a[name] for a in layers]) for name in ("output", "offset")}
        predicted = Network(self.kind, hidden | together).evaluate(self.trial.held_out.x)
        errors = map(self.trial.measure, np.hsplit(predicted, len(ridges)))
        return min((share, ridge, largest) for ridge, (share, largest) in zip(ridges, errors))


def _factorise(block: Any) -> Any:
    return torch.geqrf(block)[0][: block.shape[1]].triu() if len(block) else block


def _ridged(triangle: np.ndarray, columns: int, ridge: float) -> np.ndarray:
    """Minimise |A w - B|^2 + (ridge a)^2 |w[1:]|^2 for triangle = [A, B], a the largest column."""
    width = triangle.shape[1]
    square, penalty = np.zeros((2, width, width)).transpose(0, 2, 1)
    square[: len(triangle)] = triangle
    units = np.arange(1, columns)
    penalty[units, units] = ridge * max(1, np.linalg.norm(triangle[:, 1:columns], axis=0).max())
    merged = scipy.linalg.lapack.dtpqrt(width, min(width, 48), square, penalty, 1, 1)[0]
    return scipy.linalg.solve_triangular(merged[:columns, :columns], merged[:columns, columns:])
