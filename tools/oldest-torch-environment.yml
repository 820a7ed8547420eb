# The oldest Python and PyTorch that the package allows, for `tools/test-python --oldest`.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch-cpu=2.4
  - numpy=2
  - pytest=9
  - pip
  - pip:
      - hatchling~=1.33.0
      - safetensors~=0.8.0
