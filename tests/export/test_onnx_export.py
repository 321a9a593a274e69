"""ONNX Runtime computes what dnnkit does."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, note
from hypothesis import strategies as st
from layer_cases import CATALOGUE, FAMILIES, build, for_many, unsettle
from oracle import exact, placed

import dnnkit as dk
from dnnkit import nn

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.usefixtures("no_races")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("onnx") / "model.onnx"


def run(path, *inputs):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = ["input", "input_1", "input_2"][: len(inputs)]
    return session.run(["output"], dict(zip(names, inputs, strict=True)))[0]


def check(model, path, *shapes):
    """Export for one batch size, and run that size and another."""
    dk.export_onnx(model, path, *shapes)
    model.eval()
    rng = np.random.default_rng(0)
    for more in (0, 2):
        inputs = [rng.normal(size=(n + more, *rest)).astype(np.float32) for n, *rest in shapes]
        came, expected = run(path, *inputs), model(*inputs)
        np.testing.assert_allclose(came, expected, rtol=0, atol=1e-4, equal_nan=False, strict=True)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("lenet", (1, 28, 28)),
        ("resnet9", (3, 32, 32)),
        ("autoencoder", (1, 28, 28)),
        ("resnet18", (3, 32, 32)),
    ],
)
def test_models(name, image, path):
    dk.seed(0)
    model = getattr(dk.models, name)()
    for _ in range(3):  # move the running statistics
        model(np.random.default_rng(1).normal(size=(2, *image)).astype(np.float32))
    check(model, path, (1, *image))


@pytest.mark.parametrize("name", CATALOGUE)
def test_every_layer(name, path):
    layer, inputs = build(name)
    check(layer, path, *(x.shape for x in inputs))


@pytest.mark.parametrize("family", FAMILIES)
@for_many(40)
@given(data=st.data())
def test_random_arguments(family, path, data):
    dk.seed(0)
    layer, *shapes = data.draw(FAMILIES[family].filter(lambda case: len(case[1]) > 1))
    note(f"{layer!r} on {shapes}")
    check(layer, path, *shapes)


def test_the_file_is_float32_inference_and_the_model_is_untouched(path, device):
    model = unsettle(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout()))
    x = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    expected, before = model.eval()(x), model.state_dict()
    dk.export_onnx(model.train().to(device, "bfloat16", "NHWC"), path, (1, 3))
    np.testing.assert_allclose(run(path, x), expected, atol=1e-5)
    np.testing.assert_equal(model.state_dict(), before)
    assert model.training
    assert (exact(model(placed(x, model))) == 0).any()


def test_the_graph_reads_like_the_model(path):
    dk.export_onnx(dk.models.lenet(), path, (1, 1, 28, 28))
    graph = onnx.load(path).graph
    assert [node.name for node in graph.node[:3]] == ["conv1/Conv", "relu1/Relu", "pool1/MaxPool"]
    assert len(graph.node) == 12
    assert {array.name for array in graph.initializer} >= set(dk.models.lenet().state_dict())
    assert onnx.helper.printable_type(graph.output[0].type) == "FLOAT, batchx10"


def test_awkward_names_and_a_model_of_no_layers(path):
    check(nn.Sequential({"input": nn.ReLU(), "output": nn.Linear(3, 3)}), path, (2, 3))
    check(
        nn.Sequential({"a.weight": nn.Linear(3, 3), "a/Gemm": nn.ReLU(), "b": nn.Linear(3, 3)}),
        path,
        (2, 3),
    )
    check(nn.Sequential(), path, (2, 3))


def test_what_cannot_be_exported_leaves_the_old_file(path):
    class Mine(nn.ReLU):
        def forward(self, x):
            return abs(x)

    path.write_bytes(b"old")
    with pytest.raises(TypeError, match=r"layer mine, Mine\(\), is not one of dnnkit's own"):
        dk.export_onnx(nn.Sequential(mine=Mine()), path, (1, 3))
    with pytest.raises(ValueError, match=r"layer conv1.*expected shape \(N, 1, H, W\)"):
        dk.export_onnx(dk.models.lenet(), path, (1, 28, 28))
    for shapes in [(), (1, 3)]:
        with pytest.raises(TypeError, match="the shape of each input"):
            dk.export_onnx(nn.ReLU(), path, *shapes)
    with pytest.raises(TypeError, match="needs a model"):
        dk.export_onnx(path, nn.ReLU(), (1, 3))
    assert path.read_bytes() == b"old"


def test_onnx_is_needed_only_on_use(path, monkeypatch):
    code = "import sys, dnnkit; assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        dk.export_onnx(nn.ReLU(), path, (1, 3))
