"""Launches the named test kernels in order. ncu and compute-sanitizer run this program."""

import functools
import sys

import cupy
from access_patterns import PATTERNS
from faulty_kernels import FAULTY
from right_kernels import RIGHT

import dnnkit as dk

cupy.cuda.set_allocator(None)  # CuPy's pool would hide an access past the end of an array
kernel = functools.cache(dk.Kernel)
for name in sys.argv[1:]:
    case = (RIGHT | PATTERNS | FAULTY)[name]
    args = case.fresh_args(cupy.asarray)
    kernel(case.source, case.name)(case.grid, case.block, args, shared_mem=case.shared_mem)
    cupy.cuda.Device().synchronize()
    print("finished", name, flush=True)
