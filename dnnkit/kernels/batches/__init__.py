"""Gathers, augments and standardises a batch on a GPU, in one kernel."""

import numpy as np

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array
from dnnkit.backend.cuda.loader import THREADS, TemplateKernel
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
        x = backend.empty((size, *self.images.shape[1:]), dtype, "cuda", layout)
        labels = backend.empty((size,), self.labels.dtype, "cuda")
        affine = self.unit_range if as_target else self.standardise
        _gather(
            ceil_div(x.size, THREADS),
            *(self.images[:1], self.labels, self.table, affine, step, x, labels),
            steps=ceil_div(self.count, batch_size),
            batch_size=batch_size,
            cutout=self.augment.cutout if self.augment and not as_target else 0,
        )
        return x, labels
