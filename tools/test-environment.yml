# What tests start besides Tandem: an S3-compatible server.
channels:
  - conda-forge
dependencies:
  - seaweedfs=4.18
