"""Example 2.6 and Figure 9: Gaussian units on a graded mesh, and how their settings matter.

The centres are drawn from the nodes, so they crowd where the mesh is fine. The example runs on the
exact nodal values and then on a computed solution. The sweep varies the number of centres and
their width, with and without gradient training of centres and widths.
"""

import numpy as np
import paper_common as common
import ufl
from dolfinx import fem
from dolfinx.fem.petsc import LinearProblem
from paper_common import peak

import dolfinx_nntransfer as nnt

NETWORKS = {
    "RBF-ELM": lambda u: nnt.fit(u, nnt.RBFELM(centers=300, gamma=60)),
    "RBF-ELM (no settings)": lambda u: nnt.fit(u, nnt.RBFELM()),
}


def rl2(u_old, target, model):
    # Some settings of the sweep are meant to be bad, so a failed fit is measured, not raised.
    return common.errors(common.function(target, nnt.fit(u_old, model, check=False)), peak)[1]


def example_2_6(u_old, target, out, networks=NETWORKS, seeds=10):
    paper = {"RBF-ELM": (4.09e-14, 1.97e-12)}
    results = common.compare("Example 2.6", u_old, peak, networks, target, paper)
    common.draw(u_old, peak, results, out / "paper_2_6.png")
    median = np.median([rl2(u_old, target, nnt.RBFELM(300, 60, seed)) for seed in range(seeds)])
    common.say(f"\nRBF-ELM over {seeds} seeds: median RL2 {common.text(median)}")
    return median


def computed_peak(domain):
    """The P1 solution of -laplace(u) + 100 u = f, an implicit heat step that ends at the peak."""
    u_h = common.function(domain)
    u, v = ufl.TrialFunction(u_h.function_space), ufl.TestFunction(u_h.function_space)
    x = ufl.SpatialCoordinate(domain)
    exact = ufl.exp(-50 * ((x[0] - 0.5) ** 2 + x[1] ** 2))
    a, L = (
        (ufl.inner(ufl.grad(w), ufl.grad(v)) + 100 * ufl.inner(w, v)) * ufl.dx(degree=8)
        for w in (u, exact)
    )
    solution = fem.Function(u_h.function_space)
    options = {"ksp_type": "cg", "ksp_rtol": 1e-13}
    LinearProblem(a, L, u=solution, petsc_options=options, petsc_options_prefix="peak_").solve()
    u_h.x.array[:] = solution.x.array.real
    return u_h


def example_2_6_computed(source, target, networks=NETWORKS):
    return common.compare("Computed solution", computed_peak(source), peak, networks, target, {})


def figure_9(u_old, target, out, centers, gammas, train_steps=10):
    def sweep(steps):
        models = [[nnt.RBFELM(n, gamma, train_steps=steps) for n in centers] for gamma in gammas]
        return np.log10([[rl2(u_old, target, model) for model in row] for row in models])

    before, after = sweep(0), sweep(train_steps)
    change, (figure, axes) = after - before, common.panels(3)
    tables = {"log10 RL2": before, "after training": after, "difference": change}
    for ax, (title, table) in zip(axes, tables.items()):
        low, high, colors = (-2, 2, "coolwarm") if table is change else (-14, 0, "magma")
        image = ax.imshow(table, colors, vmin=low, vmax=high, origin="lower", aspect="auto")
        figure.colorbar(image)
        ax.set(title=title, xlabel="centres", ylabel="gamma")
        ax.set_xticks(range(len(centers)), centers)
        ax.set_yticks(range(len(gammas)), gammas)
    common.save(figure, out / "paper_figure_9.png")
    common.say(
        f"\nFigure 9: RL2 from {common.text(10 ** before.min())} to "
        f"{common.text(10 ** before.max())}. Training halves it in {np.sum(change < -0.3)} of "
        f"{change.size} settings, and doubles it in {np.sum(change > 0.3)}."
    )
    return before, after


if __name__ == "__main__":
    args = common.parser(__doc__).parse_args()
    source, target = common.graded_mesh(), common.uniform_mesh()
    u_old = common.function(source, peak)
    example_2_6(u_old, target, args.out)
    example_2_6_computed(source, target)
    figure_9(u_old, target, args.out, [50, 100, 200, 300, 500], [10, 20, 40, 60, 80, 120, 200])
