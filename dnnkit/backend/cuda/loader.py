"""The kernel loader: it compiles a template from a .cu file for the arrays it is launched with."""

import functools
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from dnnkit.backend.devices import Array, cupy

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
_MOST_COMPILERS = 8  # that run in parallel

# During `precompile`: the kernels that are not compiled yet, with their source and shared memory.
_missed: ContextVar[dict[Any, tuple[str, int]] | None] = ContextVar("missed", default=None)


def lanes_for(run: int, *arrays: Array | None) -> int:
    """How many elements one vectorised load can fetch, if `run` elements lie side by side."""
    present = [array for array in arrays if array is not None]
    itemsize = present[0].itemsize
    lanes = 16 // itemsize
    while run % lanes or any(array.data.ptr % (lanes * itemsize) for array in present):
        lanes //= 2
    return lanes


class TemplateKernel:
    """A function of a .cu file in the folder of a Python module.

    `kernel(blocks, x, None, y, relu=True)` runs `function<P>(x, Absent, y)` with `P::relu` true,
    and each array wrapped in a `Tensor` that knows its shape and strides (see tensor.cuh).
    `numbers` is an int32 array. It is a last argument, which can change without compiling.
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
        if (missed := _missed.get()) is not None:
            if key not in self._compiled:
                missed[self, key] = self.source(arrays, constants), shared_bytes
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
        kernel = cupy().RawKernel(source, self.name, _options())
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
        return (
            f"{_read(_PRELUDE)}\n{_read(self.path)}\nstruct Constants {{\n{members}}};\n"
            f'extern "C" __global__ void __launch_bounds__(Constants::threads)\n'
            f"{self.name}({parameters}) {{\n    {self.function}<Constants>({arguments});\n}}\n"
        )


def precompile(function: Callable[[], object]) -> None:
    """Compile the kernels that `function` launches, in parallel.

    To find out which they are, `function` is called once with every `TemplateKernel` launch
    skipped. Other GPU work still runs, so its results are meaningless and must not be used.
    """
    missed: dict[Any, tuple[str, int]] = {}
    token = _missed.set(missed)
    try:
        function()
    finally:
        _missed.reset(token)
    gpu = cupy().cuda.Device().id

    def compile_one(kernel_and_key: Any) -> None:
        kernel, key = kernel_and_key
        with cupy().cuda.Device(gpu):
            kernel._compile(key, *missed[kernel_and_key])

    with ThreadPoolExecutor(min(_MOST_COMPILERS, os.cpu_count() or 1)) as pool:
        list(pool.map(compile_one, missed))


def element_strides(array: Array) -> tuple[int, ...]:
    """Strides in elements, for an array small enough for the kernels, which count with an int."""
    strides = tuple(stride // array.itemsize for stride in array.strides)
    reach = sum((size - 1) * abs(step) for size, step in zip(array.shape, strides, strict=True))
    if max(reach, array.size) >= 2**31 - 2**20:
        raise MemoryError(f"shape {array.shape} is past the kernels' 2.1 billion elements")
    return strides


def _options() -> tuple[str, ...]:
    """Since CUDA 12.4 the compiler can leave out textures and so on, and is 20% faster."""
    return OPTIONS + ("--minimal",) * (cupy().cuda.nvrtc.getVersion() >= (12, 4))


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
