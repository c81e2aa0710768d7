name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  UCX_TLS: self,sm,tcp  # conda-forge's MPICH aborts on runners whose network card UCX cannot open.

defaults:
  run:
    shell: bash -el {0}  # A login shell finds conda.

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: conda-incubator/setup-miniconda@v4
        with:
          miniforge-version: latest
      - run: make test
      - run: make lint docs

  dolfinx-0-10-complex:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: conda-incubator/setup-miniconda@v4
        with:
          miniforge-version: latest
      - name: Ask for dolfinx 0.10 with complex PETSc
        run: |
          sed -i 's/^  - fenics-dolfinx=.*/  - fenics-dolfinx=0.10\n  - petsc=*=complex*/' environment.yml
          grep -F 'petsc=*=complex*' environment.yml
      - run: make test
