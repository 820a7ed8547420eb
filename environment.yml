# The pinned toolchain and libraries. tools/toolchain.sh installs it into the user's cache folder.
channels:
  - conda-forge
dependencies:
  - bazel=7.7.1
  - gxx=14
  - lld=22
  - pkg-config=0.29
  - patchelf=0.19
  - libgrpc=1.78.1
  - libprotobuf=6.33.5
  - libabseil=20260107.1
  - spdlog=1.17
  - gtest=1.17
  - gmock=1.17
  - onednn=3.13.4=omp*
  - libhwy=1.4.0
  - cli11=2.7
  - nlohmann_json=3.12
  - zlib=1.3
  - xxhash=0.8
  - libiconv=1.18
  - libpng=1.6
  - libjpeg-turbo=3
  - libcurl=8
  - openssl=3
  - zfp=1.0.1
  - prometheus-cpp=1.3
  - cpp-httplib=0.43
