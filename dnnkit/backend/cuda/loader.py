"""The kernel loader: it compiles a template from a .cu file for the arrays it is launched with."""

import functools
import os
import re
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from dnnkit._util import progress
from dnnkit.backend.devices import Array, capability, cupy

THREADS = 256
OPTIONS = ("--std=c++17",)

_PRELUDE = Path(__file__).with_name("tensor.cuh")
_C_TYPES = {
    "float64": "double",
    "float32": "float",
    "float16": "float16",
    "bfloat16": "bfloat16",
    "int64": "long long",
    "int32": "int",
    "uint32": "unsigned",
    "uint8": "unsigned char",
}
_MOST_COMPILERS = 16  # that run in parallel

# During `precompile`: a function that starts to compile a kernel on another thread.
_start_compiling: ContextVar[Callable[..., None] | None] = ContextVar("start", default=None)


def lanes_for(run: int, *arrays: Array | None) -> int:
    """How many elements one vectorised load can fetch, if `run` elements lie side by side."""
    present = [array for array in arrays if array is not None]
    lanes = 16 // present[0].itemsize
    while run % lanes or any(array.data.ptr % (lanes * array.itemsize) for array in present):
        lanes //= 2
    return lanes


class TemplateKernel:
    """A function of a .cu file in the folder of a Python module.

    `kernel(blocks, x, None, y, relu=True)` runs `function<P>(x, Absent, y)` with `P::relu` true,
    and each array wrapped in a `Tensor` that knows its shape and strides (see tensor.cuh).
    `numbers` is an int32 array. It is a last argument, which can change without compiling.
    The constant `resident` says how many blocks must fit on a multiprocessor. With 1, the compiler
    uses more registers, and so starts more loads before it waits for the first.
    """

    def __init__(self, module_file: str, filename: str, function: str) -> None:
        self.path = Path(module_file).with_name(filename)
        self.function = function
        self.name = f"{self.path.stem}_{function}"
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def __call__(
        self,
        blocks: int | tuple[int, ...],
        *arrays: Array | None,
        threads: int = THREADS,
        shared_bytes: int = 0,
        numbers: Array = None,
        **constants: Any,
    ) -> None:
        constants["threads"] = threads
        if numbers is not None:
            constants["numbers"] = len(numbers)
        forms = [None if a is None else (a.dtype, a.shape, a.strides) for a in arrays]
        key = (*forms, *constants.items())
        if start_compiling := _start_compiling.get():
            if key not in self._compiled:
                start_compiling(self, key, self.source(arrays, constants), shared_bytes)
            return
        if key not in self._compiled:
            self._compile(key, self.source(arrays, constants), shared_bytes)
        grid = (blocks,) if isinstance(blocks, int) else blocks
        pointers = tuple(array for array in arrays if array is not None)
        if numbers is not None:  # CuPy passes a record by value
            pointers += (numbers.view([("along", np.int32, numbers.shape)]),)
        if all(grid):
            self._compiled[key](grid, (threads,), pointers, shared_mem=shared_bytes)

    def _compile(self, key: tuple[Any, ...], source: str, shared_bytes: int) -> None:
        kernel = cupy().RawKernel(source, self.name, _options(source))
        kernel.compile()
        if shared_bytes:  # more than 48 KiB must be asked for
            kernel.max_dynamic_shared_size_bytes = shared_bytes
        self._compiled[key] = kernel

    def source(self, arrays: tuple[Array | None, ...], constants: dict[str, float]) -> str:
        """The file's text, followed by an entry point that fills in the template."""
        members = "".join(
            f"    static constexpr auto {name} = {str(value).lower()};\n"
            for name, value in constants.items()
        )
        parameters = ", ".join(
            f"{_C_TYPES[array.dtype.name]}* __restrict__ p{i}"
            for i, array in enumerate(arrays)
            if array is not None
        )
        arguments = ", ".join(
            "Absent{}" if array is None else f"{_tensor_type(array)}{{p{i}}}"
            for i, array in enumerate(arrays)
        )
        if "numbers" in constants:
            parameters += ", Index<Constants::numbers> numbers"
            arguments += ", numbers"
        bounds = "Constants::threads" + ", Constants::resident" * ("resident" in constants)
        return (
            f"{_read(_PRELUDE)}\n{_read(self.path)}\nstruct Constants {{\n{members}}};\n"
            f'extern "C" __global__ void __launch_bounds__({bounds})\n'
            f"{self.name}({parameters}) {{\n    {self.function}<Constants>({arguments});\n}}\n"
        )


def precompile(function: Callable[[], object]) -> None:
    """Compile the kernels that `function` launches, in parallel.

    To find out which they are, `function` is called once with every `TemplateKernel` launch
    skipped. Other GPU work still runs, so its results are meaningless and must not be used.
    """
    jobs: dict[Any, Future[None]] = {}
    gpu = cupy().cuda.Device().id

    def compile_one(kernel: TemplateKernel, *arguments: Any) -> None:
        with cupy().cuda.Device(gpu):
            kernel._compile(*arguments)

    def start(kernel: TemplateKernel, key: Any, *arguments: Any) -> None:
        if (kernel, key) not in jobs:
            jobs[kernel, key] = pool.submit(compile_one, kernel, key, *arguments)

    pool = ThreadPoolExecutor(min(_MOST_COMPILERS, os.cpu_count() or 1))
    token = _start_compiling.set(start)
    try:
        function()
        for job in progress.counted("compiling kernel", list(jobs.values())):
            job.result()
    finally:
        _start_compiling.reset(token)
        pool.shutdown(cancel_futures=True)


def is_precompiling() -> bool:
    return _start_compiling.get() is not None


@functools.cache
def has_warpgroups() -> bool:
    """Whether kernels can use `wgmma`, which only compute capability 9.0 has.

    It needs the target sm_90a. CuPy always adds sm_90, and an older compiler refuses to get both.
    """
    return capability() == (9, 0) and cupy().cuda.nvrtc.getVersion() >= (12, 9)


def element_strides(array: Array) -> tuple[int, ...]:
    """Strides in elements, for an array small enough for the kernels, which count with an int."""
    strides = tuple(stride // array.itemsize for stride in array.strides)
    reach = sum((size - 1) * abs(step) for size, step in zip(array.shape, strides, strict=True))
    if max(reach, array.size) >= 2**31 - 2**20:
        raise MemoryError(f"shape {array.shape} is past the kernels' 2.1 billion elements")
    return strides


def _options(source: str) -> tuple[str, ...]:
    """Since CUDA 12.4 the compiler can leave out textures and so on, and is 20% faster."""
    minimal = ("--minimal",) * (cupy().cuda.nvrtc.getVersion() >= (12, 4))
    return OPTIONS + minimal + ("-arch=sm_90a",) * ("wgmma" in source and has_warpgroups())


@functools.cache
def _read(path: Path) -> str:
    """A source file with its includes pasted in, so that CuPy's cache notices changes to them.

    The result is ASCII, because CuPy writes it to disk in the encoding of the user's locale.
    """
    text = path.read_text(encoding="utf-8").encode("ascii", "replace").decode()
    return re.sub(r'#include "(.+)"', lambda match: _read(path.parent / match[1]), text)


def _tensor_type(array: Array) -> str:
    shape, strides = array.shape or (1,), element_strides(array) or (1,)
    pitches, pitch = [0] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda axis: abs(strides[axis])):
        pitches[axis], pitch = pitch, pitch * shape[axis]
    axes = map("Axis<{}, {}, {}>".format, shape, strides, pitches)
    return f"Tensor<{_C_TYPES[array.dtype.name]}, {', '.join(axes)}>"
