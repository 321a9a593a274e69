"""Exercises on fast convolution, GPU kernels and plans."""
