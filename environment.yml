# The route without make: conda env create -f environment.yml && conda activate rmtlib
name: rmtlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - pip:  # the libraries reach conda-forge later than PyPI
      - --editable .[book,dev]
