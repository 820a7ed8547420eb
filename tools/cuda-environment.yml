# NVIDIA's compiler, headers and libraries, in the releases that PyTorch's CUDA 13.0 wheels use.
# They are apart from environment.yml, since only a build with the GPU plug-in needs them.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pip
  - pip:
      - nvidia-cuda-nvcc==13.0.88
      - nvidia-cuda-crt==13.0.88
      - nvidia-nvvm==13.0.88
      - nvidia-cuda-cccl==13.0.85
      - nvidia-cuda-runtime==13.0.96
      - nvidia-cuda-nvrtc==13.0.88
      - nvidia-cublas==13.1.0.3
      - nvidia-cudnn-cu13==9.19.0.56
      - nvidia-cudnn-frontend==1.18.0
