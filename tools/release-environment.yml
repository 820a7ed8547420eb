# What tools/release makes and audits wheels with, and what its packages are tested with.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pip
  - hatchling=1.32
  - auditwheel=6.6
  - bubblewrap=0.11
  - jq=1.8
