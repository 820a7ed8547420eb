# The oldest system that manylinux_2_34 allows, Red Hat's release 9, for tools/test-wheel.
channels:
  - conda-forge
dependencies:
  - sysroot_linux-64=2.34
  - libgcc-ng=11
