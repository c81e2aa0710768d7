name: dolfinx-nntransfer
channels:
  - conda-forge
dependencies:
  - python=3.12
  - fenics-dolfinx=0.11
  - mpich
  - petsc4py
  - libblas=*=*openblas  # MKL, which torch would bring, is slower on AMD processors.
  - numpy
  - scipy
  - numba
  - threadpoolctl
  - pytorch-cpu
  # Demos
  - python-gmsh
  - matplotlib-base
  - tqdm
  - io4dolfinx  # The manual's restart
  # Development
  - pip
  - setuptools>=77
  - coreutils  # timeout, which macOS lacks
  - pytest
  - ruff
  - mypy
  - mkdocs
  - mkdocstrings-python
