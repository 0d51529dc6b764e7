# Gives the learner a GPU, and an image with CUDA. It needs the NVIDIA Container Toolkit.

services:
  learner:
    image: qfleet:cuda
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        EXTRA_PACKAGES: gcc libc6-dev
        TORCH_INDEX: ${QFLEET_TORCH_INDEX:-}
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
