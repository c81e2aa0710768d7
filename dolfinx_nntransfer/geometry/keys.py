"""Pseudo-random keys that depend on position alone. They settle every tie and every order."""

import numpy as np

from dolfinx_nntransfer.jit import helper, kernel

# Steps across the mesh. Finer steps tell more points apart; coarser ones forgive more rounding.
# The irrational factor keeps the nodes of regular grids away from the steps' edges.
_STEPS = 2.0**32 / np.pi
NO_KEY = np.uint64(2**64 - 1)


def point_keys(x: np.ndarray, box: np.ndarray) -> np.ndarray:
    """A key for each point, (n, 3), from its place relative to a (low, high) box."""
    keys = np.empty(len(x), np.uint64)
    _point_keys(x, box[:3].copy(), _STEPS / max((box[3:] - box[:3]).max(), 1e-290), keys)
    return keys


def scramble(keys: np.ndarray, salt: int = 0) -> np.ndarray:
    """Other random keys, one to one, and different for each salt."""
    result = keys + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    _mix_all(result)
    return result


@helper
def mix(key: np.uint64) -> np.uint64:
    """Scramble 64 bits (the finaliser of SplitMix64)."""
    key = (key ^ key >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ key >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return key ^ key >> np.uint64(31)


@helper
def fraction(key: np.uint64) -> float:
    """A key as a number in [0, 1)."""
    return np.int64(key >> np.uint64(11)) * 2.0**-53


@helper
def cell_key(keys: np.ndarray, vertices: np.ndarray, cell: int, corners: int) -> np.uint64:
    """A cell's key, from those of its vertices in any order."""
    total = np.uint64(0)
    for j in range(corners):
        total += keys[np.uint32(vertices[np.uint64(cell), j])]
    return mix(total)


@kernel
def _point_keys(x: np.ndarray, low: np.ndarray, factor: float, keys: np.ndarray) -> None:
    """Hash round((x - low) factor), for x of shape (n, 3)."""
    for i in range(len(x)):
        key = np.uint64(1)
        for a in range(3):
            key = mix(key + np.uint64(np.int64(np.floor((x[i, a] - low[a]) * factor + 0.5))))
        keys[i] = key


@kernel
def _mix_all(keys: np.ndarray) -> None:
    """``keys[i] = mix(keys[i])``."""
    for i in range(len(keys)):
        keys[i] = mix(keys[i])
