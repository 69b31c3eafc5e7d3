# A self-contained environment with a current PoCL. In a clone:
#   conda env create -f environment.yml && conda activate dfexplore && dfexplore lab
name: dfexplore
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pyopencl>=2024.3
  - pocl-cpu>=7
  - binutils # PoCL links each kernel with its `ld`; on macOS, delete this line
  - pip
  - pip:
      - -e .
