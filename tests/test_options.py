"""Bounds and regions."""

import numpy as np
import pytest
from dolfinx import mesh
from problems import (
    P1,
    P2,
    box,
    boxes,
    centres,
    cliff,
    error,
    field,
    local_cells,
    peak,
    plane,
    ripple,
)

import dolfinx_nntransfer as nnt


def halves(m, tags=(4, 9)):
    values = np.where(centres(m)[0] < 0.5, *tags).astype(np.int32)
    return mesh.meshtags(m, m.topology.dim, local_cells(m), values)


@pytest.mark.parametrize("bounds", [(0, 1), (None, 0.5), [np.float32(0.25), None]], ids=str)
def test_bounds_clip_and_change_nothing_else(bounds):
    a, b = boxes("triangle", 12)
    u, free, bounded = field(a, P2, cliff), field(b, P2), field(b, P2)
    nnt.interpolate_nonmatching(free, u)
    nnt.interpolate_nonmatching(bounded, u, bounds=bounds)
    assert peak(free.x.array) > 1
    np.testing.assert_array_equal(bounded.x.array, np.clip(free.x.array, *bounds))


class TestRegions:
    def test_the_gain_holds_up_to_an_interface(self):
        def f(x):
            return ripple(x) + 3 * np.abs(x[0] - 0.5)

        a, b = box("triangle", 30), box("triangle", 38)
        u, v, exact = field(a, P1, f), field(b, P1), field(b, P1, f)
        nnt.interpolate_nonmatching(v, u, model=None)
        plain = error(v, exact)
        nnt.interpolate_nonmatching(v, u, regions=(halves(b), halves(a)))
        assert error(v, exact) < plain / 40

    def test_a_region_without_a_namesake_is_named(self):
        a, b = box("triangle", 4), box("triangle", 6)
        with pytest.raises(ValueError, match="tag 5"):
            nnt.interpolate_nonmatching(
                field(b, P1), field(a, P1, plane), regions=(halves(b, (4, 5)), halves(a))
            )

    def test_swapped_tags_are_noticed(self):
        a, b = box("triangle", 4), box("triangle", 6)
        with pytest.raises(ValueError, match="tags_to, tags_from"):
            nnt.interpolate_nonmatching(
                field(b, P1), field(a, P1, plane), regions=(halves(a), halves(b))
            )
