# What tests run besides Tandem: an S3-compatible server, PyTorch, and the tools that operators use.
channels:
  - conda-forge
dependencies:
  - seaweedfs=4.18
  - grpcurl=1.9
  # Another release than Tandem's own, for the C library to share a process with.
  - libgrpc=1.83
  - python=3.13
  - pytorch-cpu=2.14
  - numpy=2
  - pytest=9
  - pip
  - pip:
      - accelerate~=1.16.0
      - datasets~=5.2.0
      - duckdb~=2.0.1
      - grpcio-reflection~=1.86.0
      - hatchling~=1.33.0
      - lightning~=2.6.6
      - peft~=0.22.0
      - pillow~=13.0.0
      - polars~=2.2.0
      - safetensors~=0.8.0
      - tensorboard~=2.22.0
      - transformers~=5.27.0
      - trl~=1.21.0
