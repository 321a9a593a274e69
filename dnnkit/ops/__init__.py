"""The mathematics, without state. Each operation's array code lies beside its CUDA kernels.

Array code is written once for NumPy and CuPy. It is the definition: kernels are tested against it.
"""
