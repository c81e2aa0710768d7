"""Time the global networks on the CPU and on a GPU, and print a Markdown table.

Each is fitted by `fit_points`, with its default settings, to scattered samples of a smooth field.
It needs torch with CUDA, and no dolfinx.
"""

import argparse
import time

import numpy as np
from scattered import field, uniform

import dolfinx_nntransfer as nnt

MODELS = {"RBFELM": nnt.RBFELM, "ELM": nnt.ELM, "MLP": nnt.MLP}


def measure(model, x, y):
    """The seconds of one fit, and its RMS error at the points y."""
    start = time.perf_counter()
    surrogate = nnt.fit_points(x, field(x), model)
    seconds = time.perf_counter() - start
    return seconds, np.sqrt(np.mean((surrogate(y.T)[0] - field(y)) ** 2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--samples", nargs="+", type=int, default=[2_000, 100_000])
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"])
    args = parser.parse_args()
    random = np.random.default_rng(0)
    y = 0.02 + 0.96 * uniform(random, 5000, 2)
    for device in args.devices:  # Load the kernels and start the device.
        nnt.fit_points(y, y, nnt.RBFELM(50, 1, train_steps=1, device=device))
    devices = " / ".join(args.devices)
    print(f"| Model | Samples | Seconds, {devices} | RMS error, {devices} |\n|---|---|---|---|")
    for count in args.samples:
        x = uniform(random, count, 2)
        for name in args.models:
            runs = [measure(MODELS[name](device=device), x, y) for device in args.devices]
            times = " / ".join(f"{seconds:.3g}" for seconds, _ in runs)
            errors = " / ".join(f"{error:.1e}".replace("e-0", "e-") for _, error in runs)
            print(f"| `{name}()` | {count:,} | {times} | {errors} |", flush=True)
