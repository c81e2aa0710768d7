# From the root of the repository:
#   docker build -f docker/Dockerfile -t dolfinx-nntransfer .

# The official image has dolfinx, PETSc, MPI, Gmsh, numba and SciPy, with pip in a virtual
# environment. It has no torch.
ARG DOLFINX_VERSION=v0.11.0
FROM ghcr.io/fenics/dolfinx/dolfinx:${DOLFINX_VERSION}

# PyPI's torch for Linux brings several gigabytes of CUDA libraries.
RUN python3 -m pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch

WORKDIR /opt/dolfinx_nntransfer
COPY . .
# Not the gmsh extra: the image builds its own Gmsh, which pip does not know of.
RUN python3 -m pip install --no-cache-dir --editable ".[torch,plot]"

# Containers start afresh, so compile the default transfer's kernels into the image.
RUN python3 demos/demo_coupled_solvers.py --size 0.2 --steps 2 --out /tmp/out \
    && python3 demos/demo_adaptive_heat.py --nodes 300 --steps 1 --out /tmp/out \
    && rm -r /tmp/out

# Images later than v0.11.0 may have Open MPI, which otherwise refuses to run as root.
ENV OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

CMD ["python3", "demos/demo_adaptive_heat.py"]
