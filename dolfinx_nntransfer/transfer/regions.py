"""Numbering the regions that cell tags mark on two meshes."""

from typing import Any

import numpy as np
from dolfinx.mesh import Mesh

from dolfinx_nntransfer.spaces.meshes import MeshArrays

# Cells without a tag form a region of their own.
_UNTAGGED = np.iinfo(np.int64).min


def read_tags(mesh: Mesh, dim: int, tags: Any, role: str) -> np.ndarray:
    """The tag of each local entity of a dimension."""
    if not hasattr(tags, "indices") or tags.dim != dim:
        raise TypeError(f"regions needs MeshTags of the {role} mesh's cells (dimension {dim})")
    if getattr(tags.topology, "_cpp_object", tags.topology) is not mesh.topology._cpp_object:
        raise ValueError(f"regions is (tags_to, tags_from), but the {role} tags are another mesh's")
    if np.any(tags.values != np.round(tags.values)):
        raise ValueError(f"the {role} tags in regions must be whole numbers")
    entities = mesh.topology.index_map(dim)
    values = np.full(entities.size_local + entities.num_ghosts, _UNTAGGED)
    values[tags.indices] = tags.values
    return values


def number_regions(
    target: MeshArrays, source: MeshArrays, tags: list[np.ndarray], cells: np.ndarray
) -> str | None:
    """Set both meshes' regions; complain if one of ``cells`` has no source. Collective."""
    for mesh, values in zip((target, source), tags):
        mesh.cell_index_map.scatterer().update(values)
    known = np.unique(np.concatenate(source.comm.allgather(np.unique(tags[1]))))
    for mesh, values in zip((target, source), tags):
        mesh.regions = np.where(np.isin(values, known), known.searchsorted(values), -1).astype(
            np.int32
        )
        mesh.num_regions = len(known)
    missing = np.setdiff1d(tags[0][cells], known)
    if not len(missing):
        return None
    region = "no tag" if missing[0] == _UNTAGGED else f"tag {missing[0]}"
    return f"regions: some target cells have {region}, but no source cell has"
