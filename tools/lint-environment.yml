# The pinned linters. They are apart from environment.yml so that training does not wait for them.
channels:
  - conda-forge
dependencies:
  - clang-tools=22.1
  # For the headers that clang-tidy takes from its own compiler.
  - clang=22.1
  - llvm-openmp=22.1
  - buildifier=8.5.1
  - shellcheck=0.11
  - ruff=0.16
  - mypy=2.3
