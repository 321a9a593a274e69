"""The mathematics, as plain array code for NumPy and CuPy. There is a file for each operation.

These functions keep no state, and each derivative stands under its forward function. They are the
definition: the fast versions in kernels/ are tested against them. Read window.py, then conv.py.
"""
