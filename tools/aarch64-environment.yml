# The aarch64 libraries that a cross-build links. Those that are only headers, and the programs that
# the build runs, come from environment.yml. A build on an aarch64 machine uses that file alone.
channels:
  - conda-forge
dependencies:
  - libgrpc=1.78
  - libprotobuf=6.33.5
  - libabseil=20260107.1
  - spdlog=1.17
  - libhwy=1.3.0
  - zlib=1.3
  - libiconv=1.18
  - libpng=1.6
  - libjpeg-turbo=3
  - libtiff=4.7
  - libwebp-base=1.6
  - libexif=0.6
  - libcurl=8
  - openssl=3
  - zfp=1.0.1
  - prometheus-cpp=1.3
  - pcre2=10.47
  - libutf8proc=2.11
  - aws-sdk-cpp=1.11
  - libparquet=23
