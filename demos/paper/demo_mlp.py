"""Examples 2.1 and 2.2: a multilayer perceptron on a quasi-uniform and on a graded mesh.

A tanh network is trained on the nodal values of a function, and `Function.interpolate` evaluates
it on another mesh. Example 2.1 takes about ten minutes on one core.
"""

import paper_common as common

import dolfinx_nntransfer as nnt


def example(title, source, f, model, target, path):
    u_old, history = common.function(source, f), {}

    def fit(u):
        surrogate = nnt.fit(u, model)
        history.update(surrogate.history)  # The loss of each Adam and each L-BFGS step.
        return surrogate

    results = common.compare(title, u_old, f, {"MLP": fit}, target, {"MLP": ("about 1e-3", "")})
    common.draw(u_old, f, results, path, history)
    return results


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--example", choices=["2.1", "2.2"], help="run only this one")
    args, target = options.parse_args(), common.uniform_mesh()
    if args.example != "2.1":
        model = nnt.MLP(hidden=(64, 64, 64), adam_steps=10_000, lbfgs_steps=3000)
        example(
            "Example 2.2",
            common.graded_mesh(),
            common.peak,
            model,
            target,
            args.out / "paper_2_2.png",
        )
    if args.example != "2.2":
        model = nnt.MLP(hidden=(128, 128, 128), adam_steps=10_000, lbfgs_steps=10_000)
        source = common.quasi_uniform_mesh()
        example("Example 2.1", source, common.waves, model, target, args.out / "paper_2_1.png")
