"""Reuse keeps the weights of the sides of kinks, and no result may show it."""

import numpy as np
import pytest
from problems import P1, P2, box, error, field, ripple

import dolfinx_nntransfer as nnt
from dolfinx_nntransfer.reconstruction import weight_cache
from dolfinx_nntransfer.reconstruction.weight_cache import WeightCache


def kinked(place):
    return lambda x: ripple(x / 2) + 5 * np.abs(x[0] - place / 12) * (1 + x[1])


@pytest.mark.parametrize("element", [P1, P2], ids=str)
def test_a_result_does_not_depend_on_the_calls_before(element, monkeypatch):
    monkeypatch.setattr(weight_cache, "_SPARE", 1)
    a, b = box("triangle", 24), box("triangle", 31, 1)
    v, fresh = field(b, element), field(b, element)
    spaces = v.function_space, field(a, element).function_space
    data = nnt.create_interpolation_data(*spaces)
    for place in [6, 6, 3, 6, *range(1, 12), 6, 3]:
        u = field(a, element, kinked(place))
        nnt.interpolate_nonmatching(v, u, interpolation_data=data)
        unused = nnt.create_interpolation_data(*spaces)
        nnt.interpolate_nonmatching(fresh, u, interpolation_data=unused)
        assert error(v, fresh) == 0
        nnt.interpolate_nonmatching(fresh, u)
        assert error(v, fresh) < 1e-5


def test_the_cache_returns_what_was_written_and_stays_within_its_room():
    cache, random, hits = WeightCache(200), np.random.default_rng(0), 0
    for _ in range(300):
        keys = random.permutation(np.arange(1, 60, dtype=np.uint64))[: random.integers(1, 9)]
        sizes = 1 + keys.astype(int) % 7
        data, starts, known = cache.place(keys, sizes)
        for key, start, size, there in zip(keys, starts, sizes, known):
            assert data[start : start + size].tolist() == [key * there] * size
            data[start : start + size] = key
        cache.keep(keys[~known], starts[~known])
        hits += known.sum()
        assert len(data) == 200 * weight_cache.STREAMS
    assert 300 < hits < 1000
