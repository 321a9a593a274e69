"""Mistakes get an error that names the layer, what came and what was expected."""

import re

import numpy as np
import pytest
import torch
from layer_cases import CATALOGUE, build
from oracle import placed

from dnnkit import nn

pytestmark = pytest.mark.usefixtures("no_races")


def zeros(*shape):
    return np.zeros(shape, np.float32)


def saying(*parts):
    return ".*".join(map(re.escape, parts))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nn.Conv2d(0, 4, 3), "in_channels must be a whole number, at least 1, not 0"),
        (lambda: nn.Conv2d(3, 4, 2.5), "kernel_size must be a whole number"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), "kernel_size must be one value or 2 of them"),
        (lambda: nn.Conv2d(3, 4, 3, padding=-1), "padding must be a whole number, at least 0"),
        (lambda: nn.Conv2d(3, 4, 3, padding="full"), "not 'full'"),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), "needs stride 1"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "groups=2 must divide both in_channels=3"),
        (lambda: nn.Conv2d(3, 4, 3, algorithm={"back": "fft"}), "backward_data"),
        (lambda: nn.ConvTranspose2d(3, 4, 3, 2, output_padding=2), "less than stride=2"),
        (lambda: nn.MaxPool2d(2, padding=2), "at most half of the window"),
        (lambda: nn.BatchNorm2d((3, 4, 5)), "num_features must be a whole number"),
        (lambda: nn.BatchNorm2d(3, per_activation=True), "the shape of one example"),
        (lambda: nn.BatchNorm2d(3, momentum=9), "momentum must be a number from 0 to 1"),
        (lambda: nn.Linear(784.0, 10), "in_features must be a whole number"),
        (lambda: nn.Dropout(50), "from 0 to 1, not 50"),
        (lambda: nn.Reshape(-1, -1), "only one size may be -1"),
        (lambda: nn.Upsample(), "either size or scale_factor"),
        (lambda: nn.Upsample(0), "size must be a whole number"),
        (lambda: nn.Upsample(scale_factor=0), "scale_factor must be a number above 0"),
        (lambda: nn.Upsample(4, mode="bicubic"), "not 'bicubic'"),
        (lambda: nn.ReLU().to("tpu"), "not 'tpu'"),
        (lambda: nn.ReLU().to(dtype="int8"), "not 'int8'"),
        (lambda: nn.ReLU().to(layout="HWCN"), "not 'HWCN'"),
        (lambda: nn.init.xavier_normal_(nn.Linear(2, 2).bias), "two or more axes"),
        (lambda: nn.init.kaiming_normal_(nn.Linear(2, 2).weight, mode="in"), "not 'in'"),
    ],
)
def test_bad_arguments(make, words):
    with pytest.raises(ValueError, match=saying(words)):
        make()


@pytest.mark.parametrize(
    ("layer", "shapes", "expected"),
    [
        (nn.Conv2d(3, 8, 3), [(2, 4, 8, 8)], "(N, 3, H, W)"),
        (nn.Conv2d(3, 8, 3), [(3, 8, 8)], "(N, 3, H, W)"),
        (nn.Conv1d(3, 8, 5), [(2, 3, 4)], "large enough"),
        (nn.ConvTranspose1d(3, 8, 1, padding=1), [(2, 3, 2)], "large enough"),
        (nn.MaxPool2d(3), [(2, 3, 2, 8)], "no smaller than its window"),
        (nn.AvgPool3d(2), [(2, 3, 4, 4)], "(N, C, D, H, W)"),
        (nn.AdaptiveAvgPool2d(1), [(2, 3)], "(N, C, H, W)"),
        (nn.BatchNorm2d(3), [(2, 4, 5, 5)], "(N, 3)"),
        (nn.BatchNorm1d(3), [(1, 3)], "more than one value"),
        (nn.Linear(400, 10), [(2, 16, 5, 5)], "is a Flatten missing?"),
        (nn.Reshape(5, 5), [(2, 24)], "25 values"),
        (nn.Flatten(2), [(2, 24)], "axes 2 to -1"),
        (nn.Softmax(2), [(2, 24)], "an axis 2"),
        (nn.Upsample(4, mode="bilinear"), [(2, 3, 4)], "spatial axes"),
        (nn.Add(), [(2, 3), (1, 3)], "one shape"),
        (nn.Add(), [(2, 3)], "two or more"),
        (nn.Add(), [], "two or more"),
        (nn.Concat(), [(2, 3, 4), (2, 3, 5)], "differ only on axis 1"),
        (nn.Concat(), [(2, 3, 4), (2, 3)], "differ only on axis 1"),
        (nn.Concat(2), [(2, 3)], "an axis 2"),
    ],
    ids=str,
)
def test_wrong_shapes(layer, shapes, expected):
    with pytest.raises(ValueError, match=saying(repr(layer), expected, *map(str, shapes))):
        layer.forward(*(zeros(*shape) for shape in shapes))


@pytest.mark.parametrize(
    ("x", "came"),
    [
        (np.zeros((2, 3)), "float64"),
        (np.zeros((2, 3), np.uint8), "uint8"),
        ([[1.0, 2.0, 3.0]], "list"),
        (torch.zeros(2, 3), "Tensor"),
    ],
)
def test_wrong_formats(x, came):
    with pytest.raises(TypeError, match=saying("Linear(3, 4) expected", "float", "got", came)):
        nn.Linear(3, 4).forward(x)


@pytest.mark.gpu
def test_wrong_devices():
    layer = nn.Linear(3, 4).to("cuda")
    with pytest.raises(TypeError, match=saying("Linear(3, 4) expected", "on cuda", "on cpu")):
        layer.forward(zeros(2, 3))
    layer.forward(placed(zeros(2, 3), layer))
    with pytest.raises(TypeError, match=saying("Linear(3, 4) expected", "on cuda", "on cpu")):
        layer.backward(zeros(2, 4))


@pytest.mark.parametrize("name", CATALOGUE)
def test_backward_needs_a_forward_and_a_gradient_like_its_output(name):
    layer, inputs = build(name)
    with pytest.raises(RuntimeError, match=r"\): backward was called before forward"):
        layer.backward(zeros(2, 3))
    y = layer.forward(*(placed(x, layer) for x in inputs))
    with pytest.raises(ValueError, match=saying(") expected", str(y.shape), str(y[1:].shape))):
        layer.backward(y[1:])
    with pytest.raises(TypeError, match=saying(") expected", "float32", "float64")):
        layer.backward(y.astype(np.float64))


def test_an_unknown_algorithm_lists_the_known_ones():
    with pytest.raises(ValueError, match=saying("Conv2d(1, 1, 1", "'fast'", "im2col")):
        nn.Conv2d(1, 1, 1, algorithm="fast").forward(zeros(1, 1, 2, 2))


def test_a_parameter_keeps_its_shape():
    with pytest.raises(ValueError, match=saying("grad has shape (4, 3)", "(3, 4)")):
        nn.Linear(3, 4).weight.grad = zeros(3, 4)
