# What an x86-64 machine needs, besides environment.yml, to build for aarch64 and run the result.
channels:
  - conda-forge
dependencies:
  - gxx_impl_linux-aarch64=14
  - sysroot_linux-aarch64=2.34
  - qemu-execve-aarch64=10.2
