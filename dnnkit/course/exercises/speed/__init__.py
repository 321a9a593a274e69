"""Exercises on fast convolution, GPU kernels and memory planning."""
