site_name: dolfinx_nntransfer
theme: readthedocs
nav:
  - index.md
  - install.md
  - migration.md
  - spaces.md
  - projection.md
  - coupling.md
  - restart.md
  - models.md
  - surrogates.md
  - parallel.md
  - demos.md
  - method.md
  - accuracy.md
  - performance.md
  - paper.md
  - api.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 2
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
validation:
  omitted_files: warn
  anchors: warn
