"""A trace's terms, against PyTorch's results and its derivatives."""

import numpy as np
import pytest
import torch
from oracle import twin

import dnnkit as dk
from dnnkit import nn

LAYERS = {
    "conv": (lambda: nn.Conv2d(2, 3, 3, padding=1), (2, 2, 4, 5)),
    "strided": (lambda: nn.Conv2d(4, 6, (3, 2), (2, 3), (1, 2), (2, 1), groups=2), (2, 4, 8, 6)),
    "uneven": (lambda: nn.Conv2d(1, 2, 2, padding=((0, 2), (1, 0)), bias=False), (1, 1, 3, 3)),
    "conv1d": (lambda: nn.Conv1d(2, 2, 3, 2, 2), (2, 2, 8)),
    "conv3d": (lambda: nn.Conv3d(1, 2, 2, 2, 1), (1, 1, 3, 2, 4)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, (1, 0), groups=2), (2, 4, 2, 3)),
    "transposed, dilated": (lambda: nn.ConvTranspose1d(1, 2, 3, 1, 2, 2, dilation=3), (2, 1, 4)),
    "max": (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), (2, 2, 6, 5)),
    "max, dilated": (lambda: nn.MaxPool1d(2, 1, dilation=2), (1, 2, 7)),
    "mean": (lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True), (2, 2, 6, 5)),
    "mean of pixels": (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), (1, 2, 5, 4)),
    "adaptive": (lambda: nn.AdaptiveAvgPool2d((3, 2)), (2, 2, 7, 5)),
    "adaptive, enlarging": (lambda: nn.AdaptiveAvgPool1d(5), (1, 2, 3)),
    "linear": (lambda: nn.Linear(5, 3), (4, 5)),
    "linear on rows": (lambda: nn.Linear(3, 2, bias=False), (2, 2, 3)),
}


def traced(name):
    dk.seed(0)
    make, shape = LAYERS[name]
    layer, rng = make().to(dtype="float64"), np.random.default_rng(0)
    x, dy = rng.normal(size=shape), rng.normal(size=layer.output_shape(shape))
    return layer, x, dy, nn.Trace(layer, x, dy)


@pytest.mark.parametrize("name", LAYERS)
def test_the_terms_of_every_element_sum_to_pytorchs_value(name):
    layer, x, dy, trace = traced(name)
    reference, x = twin(layer), torch.tensor(x, requires_grad=True)
    (y := reference(x)).backward(torch.tensor(dy))
    expected = {"y": y.detach(), "dx": x.grad}
    if hasattr(layer, "weight"):
        expected["dw"] = next(reference.parameters()).grad
    assert trace.results == list(expected)
    for result, tensor in expected.items():
        for index, value in np.ndenumerate(tensor.numpy().reshape(trace.arrays[result].shape)):
            terms = trace.terms(result, index)
            assert terms.total == pytest.approx(value, abs=1e-12), (result, index)
            assert terms.subtotals.sum() + (terms.bias or 0) == pytest.approx(value, abs=1e-12)
            assert terms.agrees


@pytest.mark.parametrize(
    "name", ["conv", "strided", "transposed", "max", "mean", "adaptive", "linear"]
)
def test_the_receptive_field_is_where_pytorch_finds_a_derivative(name):
    layer, x, dy, trace = traced(name)
    jacobian = torch.autograd.functional.jacobian(twin(layer), torch.tensor(x)).numpy()
    for index in np.ndindex(dy.shape):
        terms, field = trace.terms("y", index), np.zeros_like(x)
        np.add.at(field, terms.left.index, terms.present * terms.right.values)
        np.testing.assert_allclose(field, jacobian[index], atol=1e-12)


def test_a_trace_leaves_the_layer_alone_and_does_not_follow_it(device):
    layer = nn.Conv2d(1, 2, 3).to(device, "float16").freeze()
    before = layer.state_dict()["weight"]
    trace = nn.Trace(layer, dk.backend.to_device(np.ones((1, 1, 4, 4), np.float16), device))
    assert (layer.device, layer.weight.frozen, hasattr(layer, "x")) == (device, True, False)
    layer.weight.data = 2 * before
    np.testing.assert_array_equal(trace.arrays["w"], before)
    assert trace.terms("dw", (1, 0, 2, 2)).total == pytest.approx(trace.arrays["y"][0, 1].sum())


def test_a_students_mistake_shows_as_a_disagreement():
    class Doubled(nn.AvgPool2d):
        def backward(self, dy):
            return 2 * super().backward(dy)

    trace = nn.Trace(Doubled(2), np.ones((1, 1, 2, 2)))
    terms = trace.terms("dx", (0, 0, 1, 1))
    assert (terms.total, terms.value, terms.agrees) == (0.25, 0.5, False)


def test_what_cannot_be_traced_is_named():
    with pytest.raises(TypeError, match=r"not ReLU\(\)"):
        nn.Trace(nn.ReLU(), np.ones((1, 2)))
    trace = nn.Trace(nn.MaxPool2d(2), np.ones((1, 1, 4, 4)))
    with pytest.raises(ValueError, match="one of y, dx, not 'dw'"):
        trace.terms("dw", (0, 0, 0, 0))
    with pytest.raises(IndexError, match=r"no element \(0, 0, 2, 0\)"):
        trace.terms("y", (0, 0, 2, 0))
