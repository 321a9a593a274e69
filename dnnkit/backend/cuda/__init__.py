"""The link to CUDA: the kernel loader, cuBLAS, CUDA graphs, and kernels that copy and add."""
