"""Gathers, augments and standardises a batch on a GPU, in one kernel."""

import math

import numpy as np

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array
from dnnkit.backend.cuda.loader import THREADS, TemplateKernel, lanes_for
from dnnkit.datasets.batches import Batches

_gather = TemplateKernel(__file__, "batches.cu", "gather")


class GpuBatches(Batches):
    """Here `step` may also be a GPU array of one number, so that a CUDA graph can change it."""

    def take(
        self,
        step: Array,
        batch_size: int,
        size: int,
        dtype: np.dtype,
        layout: str,
        as_target: bool = False,
    ) -> tuple[Array, Array]:
        if isinstance(step, int):
            step = backend.namespace("cuda").full(1, step, np.float64)
        affine = self.unit_range if as_target else self.standardise
        cutout = self.augment.cutout if self.augment and not as_target else 0
        where = {"steps": ceil_div(self.count, batch_size), "batch_size": batch_size}

        def gather(source: Array, x: Array, *others: Array | None, **constants: int) -> Array:
            affine, all_labels, labels = others
            arrays = (source[:1], all_labels, self.table, affine, step, x, labels)
            lanes = lanes_for(x[0].size, x)  # so each label has a thread
            _gather(ceil_div(x.size // lanes, THREADS), *arrays, lanes=lanes, **where, **constants)
            return x.reshape(size, *source.shape[1:])

        # The kernel sees every array as images: a vector is (F, 1, 1), and a mask is (1, H, W).
        is_float, shape = self.targets.dtype.kind == "f", self.targets.shape[1:]
        if shape or is_float:
            height, width = (1, 1, *shape)[-2:]
            kind = backend.accumulator(dtype) if is_float else self.targets.dtype
            y = backend.empty((size, math.prod(shape[:-2]), height, width), kind, "cuda")
            y = gather(self.targets, y, None, None, None, moves=self.targets_move, cutout=0)
            labels = (None, None)
        else:  # class labels need no launch of their own
            y = backend.empty((size,), self.targets.dtype, "cuda")
            labels = (self.targets, y)
        channels, *sides = self.inputs.shape[1:]
        shape = (size, channels, math.prod(sides[:-1]), math.prod(sides[-1:]))
        x = backend.empty(shape, dtype, "cuda", layout)
        return gather(self.inputs, x, affine, *labels, moves=True, cutout=cutout), y
