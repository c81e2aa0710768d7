"""Varied transfers with ``np.empty`` poisoned. test_kernels.py runs this with bounds checks on."""

import numpy as np
from problems import DG0, DG1, P1, P2, P3, ball, box, boxes, cliff, field, mapped, ripple

import dolfinx_nntransfer as nnt

EMPTY, EMPTY_LIKE = np.empty, np.empty_like


def poisoned(create, value):
    def call(*args, **options):
        array = create(*args, **options)
        array[...] = {"f": value, "c": value, "b": value > 0}.get(
            array.dtype.kind, 99 + (value > 0)
        )
        return array

    return call


def rough(x):
    return ripple(x) + cliff(x) + 4 * np.abs(x[0] - 0.5)


def tensor(x):
    return np.array([2 + rough(x) ** 2, cliff(x), cliff(x), 3 - cliff(x)])


def cases():
    yield boxes("interval", 30), P2, rough, {}
    yield (box("triangle", 12), box("triangle", 15, 1)), P1, rough, {}
    yield boxes("triangle", 8), (*P1, (2, 2)), tensor, {}
    yield boxes("triangle", 6), DG1, rough, {"limit": False}
    yield boxes("triangle", 7), P1, rough, {"conserve": True}
    yield boxes("triangle", 7), ("RT", 1), lambda x: tensor(x)[:2], {}
    yield (ball("triangle", 5), ball("triangle", 7)), P3, rough, {}
    yield (
        (box("triangle", 6), mapped(box("triangle", 5), lambda x: x + 0.3 * (x > 0))),
        DG0,
        rough,
        {"outside": "nearest"},
    )
    yield (box("tetrahedron", (6, 6, 1)), box("tetrahedron", 3, 1)), P1, rough, {}
    yield (box("hexahedron", 9, 1), box("tetrahedron", 2, 2)), P2, ripple, {}


def main():
    for count, ((a, b), element, f, options) in enumerate(cases(), 1):
        u, v, results = field(a, element, f), field(b, element), []
        for value in 0.0, -1e30, np.nan, 1e30:
            np.empty, np.empty_like = poisoned(EMPTY, value), poisoned(EMPTY_LIKE, value)
            try:
                nnt.interpolate_nonmatching(v, u, **options)
                once = v.x.array.copy()
                data = nnt.create_interpolation_data(v.function_space, u.function_space, **options)
                report = nnt.interpolate_nonmatching(v, u, interpolation_data=data)
            finally:
                np.empty, np.empty_like = EMPTY, EMPTY_LIKE
            results.append((once.tobytes(), v.x.array.tobytes(), report.error_estimate))
        assert len(set(results)) == 1, f"case {count} depends on what the memory held"
    print(count, "cases agree")


if __name__ == "__main__":
    main()
