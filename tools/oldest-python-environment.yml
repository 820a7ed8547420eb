# The oldest Python that the package allows, and nothing else, for tools/test-wheel.
channels:
  - conda-forge
dependencies:
  - python=3.11
