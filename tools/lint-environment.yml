# The pinned linters. They are apart from environment.yml so that training does not wait for them.
channels:
  - conda-forge
dependencies:
  - clang-tools=22.1
  - buildifier=8.5.1
  - shellcheck=0.11
  - ruff=0.16
  - mypy=2.3
