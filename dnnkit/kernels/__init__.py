"""The fast versions of the operations in ops/, with a folder for each operation.

Tuned NumPy code and CUDA kernels lie side by side. The tests compare all of it with ops/.
"""
