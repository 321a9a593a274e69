"""What the models reach on the full data sets."""

import functools

import pytest

import dnnkit as dk
from dnnkit import nn

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("full", "half", "precision"),
    [
        (dk.models.mlp, functools.partial(dk.models.mlp, linear=nn.HalfLinear), "float32"),
        (dk.models.lenet, dk.models.lenet, "float16"),
    ],
    ids=["HalfLinear MLP", "float16 LeNet"],
)
def test_half_ends_within_three_tenths_of_a_point(full, half, precision, data_root, device):
    data, epochs, accuracies = dk.datasets.mnist(data_root), 5, []
    for make, its_precision in [(full, "float32"), (half, precision)]:
        dk.seed(0)
        trainer = dk.Trainer(
            make(),
            data,
            dk.optim.SGD(lr=0.05, momentum=0.9, weight_decay=5e-4),
            schedule=dk.optim.CosineDecay(epochs),
            device=device,
            precision=its_precision,
            deterministic=True,
        )
        trainer.fit(epochs, evaluate=False, progress=False)
        accuracies.append(trainer.evaluate().accuracy)
    print("float32 {:.2%}, half {:.2%}".format(*accuracies))
    assert min(accuracies) > 0.975
    assert abs(accuracies[0] - accuracies[1]) <= 0.003


def test_the_small_cifar_network_learns_visibly_in_400_steps(data_root, device):
    dk.seed(0)
    data = dk.datasets.cifar10(data_root)
    trainer = dk.Trainer(dk.models.cifar_net(), data, device=device, deterministic=True)
    trainer.fit(steps=400, progress=False)
    print(f"{(accuracy := trainer.evaluate().accuracy):.2%}")
    assert accuracy > 0.5
