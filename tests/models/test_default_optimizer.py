"""A trainer that is given no optimiser trains every built-in model, with no spike in the loss."""

import numpy as np
import pytest

import dnnkit as dk
from dnnkit.datasets import Dataset, Split

DIGITS = ("mlp", "lenet", "autoencoder")
LARGE = ("resnet9", "alexnet", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152")


def check(name, data, device, seeds, steps, **settings):
    def model():
        return getattr(dk.models, name)(*[10] * (name != "autoencoder"))

    trainer = dk.Trainer(model(), data, device=device, deterministic=True, **settings)
    start = trainer.state()
    for seed in seeds:
        dk.seed(seed)
        trainer.load_state(start)
        trainer.model.load_state_dict(model().state_dict())
        loss = trainer.fit(steps=steps, progress=False).loss
        smooth = np.convolve(loss, np.ones(8) / 8, "valid")
        assert loss.max() < 1.2 * loss[0], seed
        assert (smooth - np.minimum.accumulate(smooth)).max() < 0.2 * loss[0], seed
        assert smooth[-1] < (0.25 if name in DIGITS else 1) * smooth[0], seed


@pytest.mark.slow
@pytest.mark.parametrize("name", DIGITS)
def test_the_models_for_digits(name, device):
    check(name, dk.datasets.mnist_sample(), device, range(10), 180)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("name", ["cifar_net", *LARGE])
def test_the_models_for_photographs(name, data_root):
    full = dk.datasets.cifar10(data_root)
    images, labels = full.train.images[:7680], full.train.labels[:7680]
    if name == "alexnet":  # it needs at least 63×63 pixels
        images = images.repeat(2, axis=2).repeat(2, axis=3)
    data = Dataset("part", Split(images, labels), Split(images[:9], labels[:9]), full.classes)
    check(name, data, "cuda", range(10), 180, precision="bfloat16")


def test_the_first_step_is_no_longer_than_the_rate():
    trainer = dk.Trainer(dk.models.lenet(), dk.datasets.mnist_sample(), precision="float64")
    trainer.model.fc3.weight.data *= 100
    before = trainer.model.state_dict()
    assert trainer.fit(steps=1, progress=False).gradient_norm[0] > 5
    moves = [(array - before[name]).ravel() for name, array in trainer.model.state_dict().items()]
    assert np.linalg.norm(np.concatenate(moves)) == pytest.approx(0.05)
