"""Fast pooling: array code for both devices, and CUDA kernels for 2-D max pooling."""
