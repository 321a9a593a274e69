"""The networks that the benchmarks train, on random pixels."""

from typing import Any, NamedTuple

import numpy as np

import dnnkit as dk


class Workload(NamedTuple):
    model: str
    shape: tuple[int, ...]  # of a batch
    precision: str
    batches: int  # in an epoch

    def trainer(self, device: str, **settings: Any) -> dk.Trainer:
        batch, *image = self.shape
        rng = np.random.default_rng(0)
        images = rng.integers(0, 256, (batch * self.batches, *image), np.uint8)
        labels = rng.integers(0, 10, len(images))
        train, test = dk.datasets.Split(images, labels), dk.datasets.Split(images[:9], labels[:9])
        return dk.Trainer(
            getattr(dk.models, self.model)(),
            dk.datasets.Dataset("noise", train, test, tuple("0123456789")),
            dk.optim.SGD(1e-3, 0.9, weight_decay=5e-4),
            batch_size=batch,
            device=device,
            precision=self.precision,
            **settings,
        )


WORKLOADS = {
    "cuda": [
        Workload("lenet", (128, 1, 28, 28), "float32", 468),
        Workload("resnet9", (512, 3, 32, 32), "bfloat16", 97),
        Workload("alexnet", (128, 3, 224, 224), "bfloat16", 16),
        Workload("resnet50", (16, 3, 224, 224), "bfloat16", 32),
    ],
    "cpu": [
        Workload("lenet", (128, 1, 28, 28), "float32", 468),
        Workload("cifar_net", (128, 3, 32, 32), "float32", 40),
        Workload("resnet9", (64, 3, 32, 32), "float32", 10),
    ],
}
