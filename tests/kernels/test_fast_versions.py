"""Whatever a plan puts in a layer's place gives the results of the plain layer."""

import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st
from layer_cases import FAMILIES, for_many

import dnnkit as dk
from dnnkit import nn
from dnnkit.backend.layouts import LAYOUTS
from dnnkit.ops import convolution, normalisation, pool


@pytest.mark.parametrize("family", FAMILIES)
def test_a_compiled_layer_matches_the_plain_one(family, device):
    @given(st.data(), st.sampled_from(LAYOUTS), st.booleans())
    def check(data, layout, fuse):
        dk.seed(0)
        layer, *shapes = data.draw(FAMILIES[family])
        note(f"{layer!r} on {shapes}")
        options = {"training": layer.training, "layout": layout, "fuse": fuse}
        plan = dk.compile(layer.to(device, "float64"), shapes, deterministic=True, **options)
        assert plan.verify().worst < 1e-9

    few = settings(for_many(3), phases=[Phase.generate])
    (for_many(40) if device == "cpu" else few)(check)()


class Block(nn.Layer):
    def __init__(self):
        self.layers = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.AvgPool2d(2)]

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x

    def backward(self, dy):
        for layer in reversed(self.layers):
            dy = layer.backward(dy)
        return dy


def test_a_plan_reaches_the_layers_inside_your_own_and_then_leaves_them_plain(monkeypatch):
    model, x = Block(), np.random.default_rng(0).normal(size=(3, 1, 10, 10)).astype(np.float32)
    plan, plain = dk.compile(model, x.shape, training=True, deterministic=True), model(x)
    for module, name in ((convolution, "im2col"), (pool, "im2col"), (normalisation, "_other_axes")):
        monkeypatch.setattr(module, name, None)  # so that plain code cannot run
    np.testing.assert_allclose(plan(x), plain, atol=1e-5)
    assert plan.backward(plain).shape == x.shape
    with pytest.raises(TypeError, match="not callable"):
        model(x)
