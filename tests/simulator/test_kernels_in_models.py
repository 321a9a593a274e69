"""A kernel goes into a layer that trains, and into the race, on either device."""

import copy

import numpy as np
import pytest

import dnnkit as dk
from dnnkit import nn
from dnnkit.backend import namespace, to_numpy

GATE = """__global__ void gate(const float* x, const float* values, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i] > 0 ? values[i] : 0;
}"""
POINTWISE = """__global__ void pointwise(const float* x, const float* w, float* y, int channels) {
    int n = blockIdx.y, k = blockIdx.x, pixels = blockDim.x;
    float sum = 0;
    for (int c = 0; c < channels; c++)
        sum += w[k * channels + c] * x[(n * channels + c) * pixels + threadIdx.x];
    y[(n * gridDim.x + k) * pixels + threadIdx.x] = sum;
}"""


class KernelReLU(nn.Layer):
    def __init__(self, source=GATE):
        self.kernel = dk.Kernel(source, "gate")

    def gate(self, values):
        xp = namespace(values)
        values, out = xp.ascontiguousarray(values), xp.empty_like(self.x)
        self.kernel((-(-out.size // 96),), (96,), (self.x, values, out, out.size))
        return out

    def forward(self, x):
        self.x = namespace(x).ascontiguousarray(x)
        return self.gate(x)

    def backward(self, dy):
        return self.gate(dy)


def test_a_layer_with_a_kernel_trains_as_the_built_in_layer_does(device):
    weights = []
    for activation in (nn.ReLU, KernelReLU):
        dk.seed(0)
        model = copy.deepcopy(dk.models.mlp(hidden=[16], activation=activation))
        data, optimizer = dk.datasets.mnist_sample(), dk.optim.SGD(lr=0.1)
        dk.Trainer(model, data, optimizer, batch_size=8, device=device).fit(steps=4, progress=False)
        weights.append({name: to_numpy(value) for name, value in model.state_dict().items()})
    for name, expected in weights[0].items():
        np.testing.assert_allclose(weights[1][name], expected, atol=1e-5)


def test_a_fault_in_a_layers_kernel_reaches_the_caller():
    layer = KernelReLU(GATE.replace("i < n", "i <= n"))
    with pytest.raises(dk.KernelFault, match=r"reads x\[6\]"):
        layer(np.ones((2, 3), np.float32))


@pytest.fixture
def race():
    def with_source(source, device):
        kernel = dk.Kernel(source, "pointwise")

        @dk.algorithm("conv", "forward")
        def in_cuda(problem, x, w):
            y = namespace(x).empty(problem.output_shape, x.dtype)
            kernel((len(w), len(x)), (y[0, 0].size,), (x, w, y, x.shape[1]))
            return y

        return dk.find(nn.Conv2d(3, 4, 1).to(device), (2, 3, 5, 5))

    yield with_source
    dk.remove_algorithm("in_cuda")


def test_a_kernel_runs_in_the_race(race, device):
    (entry,) = [entry for entry in race(POINTWISE, device).ranked if entry.name == "in_cuda"]
    assert entry.error < 1e-6


def test_the_race_rejects_a_faulty_kernel_with_its_fault(race):
    rejected = race(POINTWISE.replace("sum = 0", "sum"), "cpu").rejected
    assert "line 5, uninitialised" in rejected["in_cuda"]
