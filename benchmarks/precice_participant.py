"""One side of a preCICE coupling, for `beside_precice.py`. It runs in preCICE's own environment.

    python precice_participant.py Source|Target

It reads its points, and the source's values, from the current folder. The target writes its values.
"""

import ctypes
import sys
from pathlib import Path

import numpy as np

name = sys.argv[1]
library = ctypes.CDLL(next((Path(sys.prefix) / "lib").glob("libprecice.*")))
x, values = (np.load(f"{name}.npz")[key] for key in ("x", "values"))
ids, mesh, step = np.empty(len(x), np.intc), f"{name}Mesh".encode(), ctypes.c_double(1)

library.precicec_createParticipant(name.encode(), b"config.xml", 0, 1)
library.precicec_setMeshVertices(mesh, len(x), x.ctypes, ids.ctypes)
library.precicec_initialize()
while library.precicec_isCouplingOngoing():
    if name == "Source":
        library.precicec_writeData(mesh, b"u", len(x), ids.ctypes, values.ctypes)
    else:
        library.precicec_readData(mesh, b"u", len(x), ids.ctypes, step, values.ctypes)
    library.precicec_advance(step)
library.precicec_finalize()
np.save(f"{name}.npy", values)
