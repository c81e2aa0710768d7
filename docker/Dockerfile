# From the root of the repository:
#   docker build -f docker/Dockerfile -t dolfinx-nntransfer .

FROM condaforge/miniforge3

WORKDIR /opt/dolfinx_nntransfer
COPY environment.yml .
RUN conda env create --prefix /opt/env --file environment.yml && conda clean --all --yes

# FFCx finds its compiler only in an activated environment.
SHELL ["conda", "run", "--prefix", "/opt/env", "bash", "-c"]
COPY . .
RUN python3 -m pip install --no-deps --no-build-isolation --editable .

# Containers start afresh, so compile the default transfer's kernels into the image.
RUN python3 demos/demo_coupled_solvers.py --size 0.2 --steps 2 --out /tmp/out \
    && python3 demos/demo_adaptive_heat.py --nodes 300 --steps 1 --out /tmp/out \
    && rm -r /tmp/out

ENTRYPOINT ["conda", "run", "--no-capture-output", "--prefix", "/opt/env"]
CMD ["python3", "demos/demo_adaptive_heat.py"]
