"""Room for the weights of patches that depend on the values, and mostly recur from call to call."""

import numpy as np

# One core reads memory half again as fast from several distant places as from one.
STREAMS = 4
# The room is at least this many times what one call needs: more forgets less often.
_SPARE = 3


class WeightCache:
    """Finds a patch's weights again by its key. When it is full, it forgets them all."""

    def __init__(self, capacity: int) -> None:
        """With room for at least ``capacity`` weights a stream. Unwritten pages cost nothing."""
        self._capacity = capacity
        self._clear(0)

    def _clear(self, capacity: int) -> None:
        self._keys, self._starts = np.empty(0, np.uint64), np.empty(0, np.int64)
        self._data, self._used = np.zeros(STREAMS * capacity, np.float32), 0

    def place(
        self, keys: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The array of all weights, where each patch's begin, and whether they are there already.

        The others get zeros.
        """
        places = self._keys.searchsorted(keys)
        known = places < len(self._keys)
        known[known] = self._keys[places[known]] == keys[known]
        if self._used + sizes[~known].sum() > len(self._data) // STREAMS:
            self._clear(max(self._capacity, _SPARE * sizes.sum()))
            known[:] = False
        new = sizes * ~known
        starts = self._used + new.cumsum() - new
        starts[known] = self._starts[places[known]]
        self._used += new.sum()
        return self._data, starts, known

    def keep(self, keys: np.ndarray, starts: np.ndarray) -> None:
        """Note new patches whose weights have been written where `place` said."""
        if len(keys):
            keys = np.append(self._keys, keys)
            order = keys.argsort()
            self._keys, self._starts = keys[order], np.append(self._starts, starts)[order]
