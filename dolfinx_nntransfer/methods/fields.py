"""The operators of all sub-spaces of all fields, as one map between lists of arrays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.methods.choice import create_operators
from dolfinx_nntransfer.methods.operator import Operator, Setup, Tally, pair
from dolfinx_nntransfer.methods.outside import count_distinct
from dolfinx_nntransfer.parallel.communicators import raise_first, reduce
from dolfinx_nntransfer.parallel.turns import create_turns
from dolfinx_nntransfer.spaces.stacks import Field, Stack


class Outcome(NamedTuple):
    """What a call found for one field, over all ranks. See `Report`."""

    limited: float
    error_estimate: float | None
    dropped: np.ndarray | None


class _Group(NamedTuple):
    """Some of the fields, which pass through the same operators together."""

    fields: list[int]
    target: Stack
    source: Stack
    operators: list[Operator]


class FieldMap:
    """Fills each target field from its source field. Every call is collective.

    Attributes:
        operators: All of them.
        turns: The lock to hold during a call.
        outside: For each field, how many distinct points lie beyond the source, and a mask of the
            dofs that depend on one.
    """

    def __init__(self, setup: Setup, targets: list[Field], sources: list[Field]) -> None:
        self._comm, self._conserve = setup.comm, setup.settings.conserve
        self.turns = create_turns(setup.comm)
        stacked = [
            i for i, ends in enumerate(zip(targets, sources)) if all(f.stackable for f in ends)
        ]
        parts = [stacked] * bool(stacked) + [[i] for i in range(len(targets)) if i not in stacked]
        stacks = [
            (
                Stack(setup.target.comm, [targets[i] for i in fields]),
                Stack(setup.source.comm, [sources[i] for i in fields]),
            )
            for fields in parts
        ]
        # Fields that cannot be stacked still share their operators, if they share their spaces.
        keys = [[(t, *source.members) for t in target.members] for target, source in stacks]
        distinct = list(dict.fromkeys(key for group in keys for key in group))
        self.operators: Sequence[Operator] = create_operators(
            setup, [pair(target, others) for target, *others in distinct]
        )
        self._groups = [
            _Group(fields, *ends, [self.operators[distinct.index(key)] for key in group])
            for fields, ends, group in zip(parts, stacks, keys)
        ]

        masks = [np.zeros(field.size, bool) for field in targets]
        beyond: list[list[np.ndarray]] = [[] for _ in targets]
        for fields, target, _, operators in self._groups:
            for operator in operators:
                for field, subspace, _ in target.members[operator.target]:
                    subspace.write(masks[fields[field]], np.flatnonzero(operator.outside), True)
                    beyond[fields[field]].append(operator.beyond)
        for mask in masks:
            mask.flags.writeable = False
        counts = [count_distinct(setup.comm, setup.target, np.concatenate(x)) for x in beyond]
        self.outside = list(zip(counts, masks))

    def apply(self, targets: list[np.ndarray], sources: list[np.ndarray]) -> list[Outcome]:
        """Write the owned dofs of all targets, or raise on every rank and write none."""
        results, tallies = [], []
        with np.errstate(all="ignore"):
            for fields, target, source, operators in self._groups:
                array, dtype = source.join([sources[i] for i in fields]), targets[fields[0]].dtype
                kind = complex if array.dtype.kind == "c" else float
                tally = Tally(np.zeros(target.components[-1].stop, kind))
                results.append([operator.apply(array, tally) for operator in operators])
                tally.overflow |= dtype.char in "fF" and any(map(_too_large, results[-1]))
                tallies.append(tally)
        outcomes = self._sum_up(tallies, targets)
        for (fields, target, _, operators), tables in zip(self._groups, results):
            arrays = [targets[i] for i in fields]
            for operator, rows in zip(operators, tables):
                target.write(arrays, operator.target, operator.nodes, rows)
        return outcomes

    def apply_transpose(self, sources: list[np.ndarray], targets: list[np.ndarray]) -> None:
        """Set the owned dofs of the sources to the transposed linear part times the targets."""
        results = []
        for fields, target, source, operators in self._groups:
            given = target.join([targets[i] for i in fields])
            results.append(np.zeros(source.size, complex if given.dtype.kind == "c" else float))
            for operator in operators:
                rows = operator.target.read(given, operator.nodes)
                operator.apply_transpose(rows.astype(results[-1].dtype), results[-1])
        raise_first(self._comm, self.turns.error())
        for (fields, _, source, _), array in zip(self._groups, results):
            for subspace in source.members:
                owned = slice(subspace.index_map.owned)
                source.write([sources[i] for i in fields], subspace, owned, subspace.read(array))

    def _sum_up(self, tallies: list[Tally], targets: list[np.ndarray]) -> list[Outcome]:
        """Raise what went wrong on any rank; else reduce each field's share of the tallies."""
        limited, norms, counts = ([0.0] * len(targets) for _ in range(3))
        error, overflow = self.turns.error(), False
        for group, tally in zip(self._groups, tallies):
            error, overflow = error or tally.error, overflow or tally.overflow
            for subspace, totals in tally.totals.items():
                for member in group.source.members[subspace]:
                    i, part = group.fields[member.field], totals[:, member.columns].tolist()
                    limited[i] += sum(part[0])
                    norms[i] = math.hypot(norms[i], *part[1])
                    counts[i] += sum(part[2])
        flags = [float(error is not None), float(overflow)]
        failed, overflow, *scales = reduce(self._comm, flags + norms, MPI.MAX).tolist()
        if failed:
            raise_first(self._comm, error)
        if overflow:
            dtype = targets[0].dtype
            raise ValueError(f"the source's values are too large to stay finite in {dtype}")
        # Squares of the norms themselves could overflow or underflow.
        squares = [(norm / scale) ** 2 if scale else 0.0 for norm, scale in zip(norms, scales)]
        sums = reduce(self._comm, [limited, squares, counts]).T.tolist()
        dropped: list[np.ndarray | None] = [None] * len(targets)
        for group, tally in zip(self._groups, tallies) if self._conserve else ():
            total = reduce(self._comm, tally.dropped)
            for i, components in zip(group.fields, group.target.components):
                dropped[i] = (total if targets[i].dtype.kind == "c" else total.real)[components]
        return [
            Outcome(
                held / max(count, 1), scale * math.sqrt(square / count) if count else None, lost
            )
            for (held, square, count), scale, lost in zip(sums, scales, dropped)
        ]


def _too_large(rows: np.ndarray) -> bool:
    """Whether a finite value is infinite in single precision."""
    single = rows.astype(np.complex64 if rows.dtype.kind == "c" else np.float32)
    return bool((np.isinf(single) & np.isfinite(rows)).any())
