# Builds and tests the wheel and the tarball, and keeps them as artifacts. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  packages:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: debian:12
      options: --privileged  # the tests enter bare systems with unshare
    steps:
      - name: Install what the scripts start from
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends bzip2 ca-certificates dpkg-dev git python3
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: scripts/setup
      - name: Install the headers of CUDA and cuDNN
        run: |
          .venv/bin/python -m pip install --no-cache-dir --target /tmp/cuda \
            'cuda-toolkit[cudart,crt,cccl,nvrtc,cublas]==13.0.*' 'nvidia-cudnn-cu13==9.19.*'
          mkdir /usr/local/cuda
          cp --recursive /tmp/cuda/nvidia/cu13/include /tmp/cuda/nvidia/cudnn/include /usr/local/cuda
          mv /tmp/cuda/nvidia/cu13/lib /usr/local/cuda  # the tests compile kernels with NVRTC
          rm --recursive /tmp/cuda
      - run: scripts/wheel
      - run: scripts/test-wheel
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist/
          if-no-files-found: error
