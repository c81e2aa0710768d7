"""Examples 2.4 and 2.5: an extreme learning machine on a quasi-uniform and on a graded mesh.

The hidden layers are random and stay fixed, so training is one least-squares problem. That is very
accurate where the nodes are evenly spread. On a graded mesh the network swings between the sparse
nodes, until quadrature points in the large cells pin it down.
"""

import paper_common as common
from paper_common import peak, waves

import dolfinx_nntransfer as nnt


def example_2_4(source, target, out):
    u_old = common.function(source, waves)
    networks = {
        "ELM": lambda u: nnt.fit(u, nnt.ELM(hidden=(256, 2500), weight_range=0.4)),
    }
    paper = {"ELM": (2.14e-11, 6.11e-10)}
    results = common.compare("Example 2.4", u_old, waves, networks, target, paper)
    common.draw(u_old, waves, results, out / "paper_2_4.png")
    return results


def example_2_5(source, target, out):
    u_old, model = common.function(source, peak), nnt.ELM(hidden=(128, 1024), weight_range=0.7)
    networks = {
        # This fit fails its held-out test and would raise; check=False lets us look at it.
        "ELM": lambda u: nnt.fit(u, model, check=False),
        # Sixteen more samples in each cell with an area above 0.007.
        "ELM, enriched": lambda u: nnt.fit(u, model, enrich=0.007),
        "ELM, enriched (auto)": lambda u: nnt.fit(u, model, enrich="auto"),
    }
    paper = {"ELM": (1.19e-1, ""), "ELM, enriched": (2.52e-5, "")}
    results = common.compare("Example 2.5", u_old, peak, networks, target, paper)
    common.draw(u_old, peak, results, out / "paper_2_5.png")
    return results


if __name__ == "__main__":
    args, target = common.parser(__doc__).parse_args(), common.uniform_mesh()
    example_2_4(common.quasi_uniform_mesh(), target, args.out)
    example_2_5(common.graded_mesh(), target, args.out)
