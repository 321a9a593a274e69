"""`dw.kernel`: the threads, accesses and faults of a simulated CUDA kernel."""
