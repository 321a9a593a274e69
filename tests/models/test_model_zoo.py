"""Each model against what has been published about it."""

import numpy as np
import pytest
import torch
from layer_cases import unsettle
from oracle import assert_close, compare, placed
from safetensors.numpy import load_file
from torch.nn import functional

import dnnkit as dk

pytestmark = pytest.mark.usefixtures("no_races")


def images(*shape):
    return np.random.default_rng(0).normal(size=shape)


def count(model):
    return sum(parameter.data.size for parameter in model.parameters().values())


# Parameters, and billions of multiply-adds for one 224×224 image, as torchvision lists them.
@pytest.mark.parametrize(
    ("name", "parameters", "products"),
    [
        ("alexnet", 61_100_840, 0.714),
        ("resnet18", 11_689_512, 1.814),
        ("resnet34", 21_797_672, 3.664),
        ("resnet50", 25_557_032, 4.089),
        ("resnet101", 44_549_160, 7.801),
        ("resnet152", 60_192_808, 11.514),
    ],
)
def test_imagenet_models_have_their_published_sizes(name, parameters, products):
    model, shape = getattr(dk.models, name)().eval(), (1, 3, 224, 224)
    assert count(model) == parameters
    assert model.output_shape(shape) == (1, 1000)
    assert model.flops(shape) / 2e9 == pytest.approx(products, rel=0.01)  # ours counts every layer


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("mlp", (1, 28, 28)),
        ("lenet", (1, 28, 28)),
        ("cifar_net", (3, 32, 32)),
        ("resnet9", (3, 32, 32)),
        ("resnet18", (3, 40, 36)),
    ],
)
def test_classifiers_match_their_twins_with_any_number_of_classes(name, shape):
    model = unsettle(getattr(dk.models, name)(7)).to(dtype="float64")
    assert compare(model, images(3, *shape)).shape == (3, 7)


def test_the_autoencoder_draws_pixels_from_a_code():
    model = dk.models.autoencoder(code_size=5).to(dtype="float64")
    y = compare(model, images(2, 1, 28, 28))
    assert y.shape == (2, 1, 28, 28)
    assert 0 < y.min() < y.max() < 1
    assert model.encoder.output_shape(y.shape) == (2, 5)


@pytest.mark.parametrize("name", ["alexnet", "resnet18", "resnet34", "resnet50"])
@pytest.mark.slow
def test_names_and_logits_are_torchvisions(name):
    torchvision = pytest.importorskip("torchvision")
    reference = getattr(torchvision.models, name)().double().eval()
    model = unsettle(getattr(dk.models, name)()).to(dtype="float64").eval()
    state = model.state_dict()
    assert list(state) == list(reference.state_dict())
    reference.load_state_dict({key: torch.tensor(value) for key, value in state.items()})
    x = images(1, 3, 96, 96)
    assert_close(model(x), reference(torch.tensor(x)))


@pytest.mark.parametrize("name", ["resnet101", "resnet152"])
@pytest.mark.slow
def test_the_deepest_have_torchvisions_names_and_shapes(name):
    torchvision = pytest.importorskip("torchvision")
    ours, theirs = (getattr(zoo, name)().state_dict() for zoo in (dk.models, torchvision.models))
    assert [(k, v.shape) for k, v in ours.items()] == [(k, v.shape) for k, v in theirs.items()]


def resnet18_in_pytorch(weights, x):
    """Written from the paper and the weights' names, with nothing taken from our own wiring."""

    def convolve(x, conv, norm, stride=1):
        w = weights[f"{conv}.weight"]
        x = functional.conv2d(x, w, stride=stride, padding=w.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = functional.max_pool2d(convolve(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{i}" for stage in (1, 2, 3, 4) for i in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = convolve(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        y = convolve(y, f"{block}.conv2", f"{block}.bn2")
        if stride == 2:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def test_published_resnet18_weights_give_pytorchs_logits(device):
    hub, name = pytest.importorskip("huggingface_hub"), "timm/resnet18.a1_in1k"
    path = hub.try_to_load_from_cache(name, "model.safetensors")
    if not isinstance(path, str):
        pytest.skip(f"needs the weights: run hf download {name} model.safetensors")
    weights, model = load_file(path), dk.models.resnet18().to(device).eval()
    model.load_state_dict(weights)
    x = images(2, 3, 224, 224).astype(np.float32)
    tensors = {key: torch.tensor(value) for key, value in weights.items()}
    logits = dk.backend.to_numpy(model(placed(x, model)))
    expected = resnet18_in_pytorch(tensors, torch.tensor(x))
    np.testing.assert_allclose(logits, expected, atol=1e-4, rtol=0, equal_nan=False)
