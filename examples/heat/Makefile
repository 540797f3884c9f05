# Builds with nvcc if there is one, otherwise with hipcc. On a host without the card, name its
# architecture: make GPUFLAGS=-arch=sm_80, or make GPUCC=hipcc GPUFLAGS=--offload-arch=gfx90a
GPUCC ?= $(shell command -v nvcc || command -v hipcc || true)

heat: heat.cu
	$(or $(GPUCC),$(error neither nvcc nor hipcc is on PATH)) -O2 $(GPUFLAGS) -o $@ $<
