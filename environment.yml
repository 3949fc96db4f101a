# conda env create -f environment.yml && conda activate vggs
name: vggs
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - -e .[metric3d,view]
