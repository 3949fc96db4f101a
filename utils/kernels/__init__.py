"""Kernels written once, and run by Triton on a GPU and by vectorised, threaded Numba on a CPU.

`language` has what a kernel may use, and `launch` has the decorator that makes one.
"""
