name: dolfinx-nntransfer
channels:
  - conda-forge
dependencies:
  - python=3.14  # As in .python-version: dolfinx cannot be installed beside 3.15 yet.
  - fenics-dolfinx=0.11
  - mpich
  - petsc4py
  - libblas=*=*openblas  # MKL, which torch would bring, is slower on AMD processors.
  - numpy
  - scipy
  - pytorch-cpu  # PyPI's torch for Linux brings several gigabytes of CUDA libraries.
  # Demos
  - python-gmsh
  - matplotlib-base
  - h5py  # For io4dolfinx, on the same HDF5 as dolfinx.
  # Development
  - pip
  - setuptools>=77
  - coreutils  # timeout, which macOS lacks
  - pip:  # PyPI has later releases of these.
      - numba
      - threadpoolctl
      - tqdm
      - io4dolfinx  # The manual's restart
      - ruff
      - mypy
      - pytest
      - pytest-xdist
      - mkdocs
      - mkdocstrings-python
