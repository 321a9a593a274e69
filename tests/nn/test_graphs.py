"""Building models: wiring, what is refused, state, costs, and layers of one's own."""

import copy
import pickle

import numpy as np
import pytest
import torch
from layer_cases import CATALOGUE, build
from oracle import assert_close, compare, placed, twin
from torch.utils.flop_counter import FlopCounterMode

import dnnkit as dk
from dnnkit import nn

pytestmark = pytest.mark.usefixtures("no_races")

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


def small():
    return nn.Sequential(fc=nn.Linear(3, 5), norm=nn.BatchNorm1d(5), out=nn.Linear(5, 2))


# ---- What is refused when a model is built


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(5, 2)),
            r"layer 2 \(after 1, ReLU\(\)\): Linear\(5, 2\) expected shape \(N, 5\).*\(\?, 4\)",
        ),
        (
            lambda: nn.Sequential(a=nn.Conv2d(1, 6, 5), b=nn.Sequential(nn.BatchNorm2d(8))),
            r"layer b.0 \(after a, Conv2d\(1, 6, 5\)\): BatchNorm2d\(8\) expected",
        ),
        (
            lambda: nn.Sequential(nn.Flatten(), nn.Conv2d(1, 6, 5)),
            r"layer 1 \(after 0, Flatten\(\)\): Conv2d",
        ),
        (
            lambda: nn.Sequential(nn.Linear(3, 24), nn.Reshape(5, 5), nn.Conv1d(4, 1, 1)),
            r"Conv1d\(4, 1, 1\) expected",
        ),
        (
            lambda: nn.Residual(nn.Conv2d(3, 8, 3, padding=1)),
            r"layer add \(after body, Conv2d.* and the input\).*\(\?, 8, \?, \?\) and \(\?, 3, ",
        ),
        (lambda: nn.Residual(nn.Conv2d(3, 3, 3)), r"\(\?, 3, \?-2, \?-2\) and \(\?, 3, \?, \?\)"),
        (lambda: nn.Residual(nn.Linear(3, 4), nn.Linear(3, 5)), "body, Linear.* and projection"),
        (lambda: nn.Sequential(*[nn.ReLU()] * 2), r"same ReLU\(\) is in both layer 0 and layer 1"),
        (
            lambda: nn.Sequential(relu := nn.ReLU(), nn.Residual(relu)),
            "both layer 0 and layer 1.body",
        ),
    ],
)
def test_certain_mistakes_are_refused_without_any_data(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_what_fits_some_input_is_accepted():
    there_and_back = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ConvTranspose2d(4, 3, 3))
    down_and_up = nn.Sequential(nn.MaxPool2d(2), nn.Upsample(scale_factor=2))
    flat_and_round = nn.Sequential(nn.Flatten(), nn.Linear(48, 48), nn.Reshape(3, 4, 4))
    for body in (there_and_back, down_and_up, flat_and_round):
        assert nn.Residual(body).output_shape((2, 3, 4, 4)) == (2, 3, 4, 4)


def test_a_declared_input_shape_lets_every_size_be_checked():
    g = nn.Graph()
    features = g.add(nn.Sequential(nn.Conv2d(1, 6, 5), nn.Flatten()), g.input((8, 1, 28, 28)))
    with pytest.raises(ValueError, match=r"layer fc .*\(N, 400\), but got shape \(8, 3456\)"):
        g.output(g.add(nn.Linear(400, 10), features, name="fc"))


def test_a_mismatch_in_forward_names_the_place():
    with pytest.raises(ValueError, match=r"layer fc1 \(after flatten.*400.*\(2, 576\)"):
        dk.models.lenet().forward(np.zeros((2, 1, 32, 32), np.float32))


def test_cycles_and_loose_ends_are_refused():
    g, other = nn.Graph(), nn.Graph()
    x = g.input()
    with pytest.raises(ValueError, match="layer 0 is the graph itself"):
        g.add(g, x)
    other.add(g, other.input(), name="inner")
    with pytest.raises(ValueError, match=r"layer 0\.inner is the graph itself"):
        g.add(other, x)
    with pytest.raises(ValueError, match="inputs made by this graph"):
        g.add(nn.ReLU(), other.input())
    with pytest.raises(TypeError, match=r"such as nn\.ReLU\(\), not <class"):
        g.add(nn.ReLU, x)
    with pytest.raises(RuntimeError, match="no output yet"):
        g.forward(X)
    y = g.add(nn.ReLU(), x, name="used")
    with pytest.raises(ValueError, match="already a layer named 'used'"):
        g.add(nn.ReLU(), x, name="used")
    g.add(nn.Tanh(), x, name="spare")
    with pytest.raises(ValueError, match="does not depend on: spare"):
        g.output(y)


def test_a_shared_parameter_is_refused():
    first, second = nn.Linear(3, 3), nn.Linear(3, 3)
    second.weight = first.weight
    with pytest.raises(ValueError, match="same Parameter is in both layer 0 and layer 1"):
        nn.Sequential(first, second)


# ---- Reaching and replacing layers


def test_layers_by_position_name_and_attribute():
    model = dk.models.autoencoder()
    assert model[1][-1] is model["decoder.6"] is model.decoder[6]
    assert list(model.encoder[1:3]) == [model["encoder.1"], model["encoder.2"]]
    assert list(small()[1:].parameters())[-1] == "out.bias"
    assert nn.Residual(relu := nn.ReLU()).body is relu
    with pytest.raises(KeyError, match="there are encoder, decoder"):
        model["coder"]
    with pytest.raises(AttributeError, match="no layer or attribute named 'coder'"):
        _ = model.coder


def test_replacing_a_layer_takes_effect_unless_it_does_not_fit():
    model = small()
    model.out = new = nn.Linear(5, 7)
    assert model(X).shape == (4, 7)
    with pytest.raises(ValueError, match=r"Linear\(6, 7\) expected"):
        model["out"] = nn.Linear(6, 7)
    with pytest.raises(ValueError, match="both layer norm and layer out"):
        model[-1] = model.norm
    assert model.out is new


def test_a_trainer_notices_a_replaced_layer():
    data = dk.datasets.mnist_sample()
    trainer = dk.Trainer(dk.models.mlp(hidden=[4]), data, device="cpu")
    trainer.predict(data.test.images[:2])
    trainer.model.act1 = nn.Scale(0)
    np.testing.assert_allclose(
        trainer.predict(data.test.images[:2])[1], trainer.model.fc2.bias.data
    )


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_independent(clone):
    model = small()
    other = clone(model)
    np.testing.assert_array_equal(other(X), model(X))
    other.fc.weight.data += 1
    assert (other.fc.weight.data != model.fc.weight.data).all()


# ---- State


@pytest.mark.parametrize("name", ["conv", "transposed", "batch norm", "linear"])
def test_frozen_gradients_are_not_computed(name):
    layer, (x,) = build(name)
    layer.weight.frozen = True
    layer.weight.grad.fill(7)
    compare(layer, placed(x, layer))
    assert list(layer.gradients()) == ["bias"]
    assert (layer.weight.grad == 7).all()
    assert layer.freeze().gradients() == {}
    assert list(layer.freeze(False).gradients()) == ["weight", "bias"]


def test_state_travels_to_pytorch_and_back(device):
    model, other = small(), small().to(device)
    reference = twin(model)
    reference(torch.tensor(X).double())
    memory = other.fc.weight.data
    other.load_state_dict(reference.state_dict())
    assert other.fc.weight.data is memory
    assert_close(other.eval()(placed(X, other)), reference.eval()(torch.tensor(X).double()))
    other.state_dict()["fc.weight"].fill(0)
    assert memory.any()


def test_a_state_that_does_not_fit_changes_nothing():
    model, state = small(), small().state_dict()
    before = model.state_dict()
    state["out.weight"], state["extra"] = state["out.weight"].T, state.pop("out.bias")
    faults = r"out.weight has shape \(5, 2\), not \(2, 5\); out.bias is missing; extra is not"
    with pytest.raises(ValueError, match=faults):
        model.load_state_dict(state)
    np.testing.assert_equal(model.state_dict(), before)
    del state["out.weight"]
    model.load_state_dict(state, strict=False)
    np.testing.assert_array_equal(model.fc.weight.data, state["fc.weight"])


# ---- Names and costs


@pytest.mark.parametrize(
    "call",
    [
        "Conv2d(3, 8, (3, 1), stride=2, padding=((1, 2), 0), bias=False)",
        "Conv2d(3, 8, 3, padding=[1, [0, 2]], algorithm={'forward': 'fft'})",
        "Conv1d(4, 4, 3, padding='same', groups=4)",
        "ConvTranspose2d(3, 8, 4, stride=2, output_padding=1)",
        "AvgPool2d(3, stride=2, count_include_pad=False)",
        "BatchNorm2d((4, 4, 4), momentum=None, per_activation=True)",
        "HalfLinear(3, 4, bias=False)",
        "Reshape(4, 4)",
        "Upsample(scale_factor=2, mode='bilinear')",
        "CrossEntropyLoss(label_smoothing=0.1)",
        "ReLU()",
    ],
)
def test_a_layer_prints_as_the_call_that_makes_it(call):
    assert repr(eval(call, vars(nn).copy())) == call


def test_a_model_prints_as_a_tree():
    model = nn.Sequential(nn.Residual(nn.Tanh()), top=nn.ReLU())
    lines = ["Sequential(", "  0: Residual(", "    body: Tanh()", "    add: Add()", "  )"]
    assert repr(model).splitlines() == [*lines, "  top: ReLU()", ")"]


@pytest.mark.parametrize(
    "name", ["conv", "conv 1d", "conv 3d", "depthwise", "transposed", "linear"]
)
def test_flops_are_pytorchs_count_and_the_bias(name):
    layer, (x,) = build(name)
    with FlopCounterMode(display=False) as counter:
        y = twin(layer)(torch.tensor(x))
    assert layer.flops(x.shape) == counter.get_total_flops() + y.numel() * bool(layer.bias)


@pytest.mark.parametrize("name", [name for name in CATALOGUE if name not in ("flatten", "reshape")])
def test_costs_grow_with_the_batch_and_count_every_array(name):
    layer, arrays = build(name)
    inputs, shapes = [placed(x, layer) for x in arrays], [x.shape for x in arrays]
    assert layer.flops(*((2 * n, *rest) for n, *rest in shapes)) == 2 * layer.flops(*shapes) > 0
    moved = [*inputs, layer(*inputs), *(p.data for p in layer.parameters().values())]
    least = sum(array.nbytes for array in moved)
    traffic = layer.bytes_moved(*shapes)
    assert traffic > least if isinstance(layer, nn.Graph) else traffic == least


def test_summary_in_text_and_html():
    table = dk.models.lenet().summary((1, 1, 28, 28))
    lines = [" ".join(line.split()) for line in repr(table).splitlines()]
    assert "conv2 Conv2d(6, 16, 5) 1x16x10x10 2,416 481,600 20.3 KiB" in lines
    assert lines[-1].startswith("total 61,706 ")
    assert table._repr_html_().count("<tr>") == 1 + 12 + 1
    assert "&lt;b&gt;" in nn.Sequential({"<b>": nn.ReLU()}).summary((1, 2))._repr_html_()
    branches, (a, b) = build("branches")
    assert "3x8x9x7" in repr(branches.summary(a.shape, b.shape))


# ---- Layers of one's own


class Gate(nn.Layer):
    """A learnt multiple of each of the first two features."""

    def __init__(self):
        self.w = nn.Parameter(np.array([2.0, 3.0]))

    def forward(self, x):
        self.x = x
        return x[:, :2] * self.w.data

    def backward(self, dy):
        self.w.grad = (dy * self.x[:, :2]).sum(axis=0)
        return np.pad(dy * self.w.data, ((0, 0), (0, self.x.shape[1] - 2)))


def test_forward_and_backward_are_all_that_a_layer_needs():
    model = nn.Sequential(nn.Residual(nn.Tanh()), Gate(), nn.Linear(2, 1)).to(dtype="float32")
    x, w = torch.tensor(X, requires_grad=True), torch.tensor([2.0, 3.0], requires_grad=True)
    expected = twin(model[2]).float()((x + x.tanh())[:, :2] * w)
    expected.sum().backward()
    assert_close(model(X), expected)
    assert "9x2" in repr(model.summary((9, 3)))  # which must not disturb what forward has saved
    assert_close(model.backward(np.ones((4, 1), np.float32)), x.grad)
    assert_close(model.gradients()["1.w"], w.grad)


def test_parts_are_found_in_lists_and_dictionaries():
    class Holder(nn.Layer):
        def __init__(self):
            self.layers, self.heads = [nn.Linear(1, 1, False)], {"left": Gate()}
            self.shifts, self.count = [nn.Parameter([1, 2])], nn.Buffer(0)

    state = Holder().to(dtype="float64").state_dict()
    assert list(state) == ["shifts.0", "count", "layers.0.weight", "heads.left.w"]
    assert all(array.dtype == np.float64 for array in state.values())


def test_a_subclass_may_change_the_shape_and_call_its_base():
    class FirstColumn(nn.ReLU):
        def forward(self, x):
            return super().forward(x)[:, :1]

    model = nn.Sequential(nn.Linear(3, 4), FirstColumn(), nn.Linear(1, 2))
    assert model.output_shape((4, 3)) == model(X).shape == (4, 2)


def test_mistakes_in_ones_own_layer_are_placed():
    class Silent(Gate):
        def backward(self, dy):
            pass

    model = nn.Sequential(mine=Silent())
    with pytest.raises(TypeError, match=r"layer mine: Silent\(\).backward must return an array"):
        model.backward(model(X))
    with pytest.raises(IndexError) as caught:
        model(X[0])
    assert caught.value.__notes__ == ["in layer mine, Silent()"]
