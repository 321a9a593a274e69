"""Habits from PyTorch either give the right result or are refused by name. None is ignored."""

import numpy as np
import pytest
import torch

import dnnkit as dk
from dnnkit import nn

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)


class Square(nn.Layer):
    def forward(self, x):
        self.x = x
        return x * x

    def backward(self, dy):
        return 2 * self.x * dy


class Twice(nn.Layer):
    def __init__(self, inner):
        self.parts = {"inner": [inner]}

    def forward(self, x):
        (inner,) = self.parts["inner"]
        return inner.forward(inner(x))

    def backward(self, dy):
        (inner,) = self.parts["inner"]
        return inner.backward(inner.backward(dy))


def both_passes(model):
    return model.backward(np.ones_like(model(X)))


# ---- One object in two places


@pytest.mark.parametrize("make", [nn.Tanh, Square, lambda: nn.Sequential(nn.Linear(3, 3))])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_layer_that_runs_twice_in_one_forward_is_refused(make, compiled):
    model = nn.Sequential(nn.Linear(3, 3), Twice(make()))
    with pytest.raises(ValueError, match=r"Twice uses its layer 'parts\.inner\.0.*' twice"):
        both_passes(dk.compile(model, X.shape, training=True) if compiled else model)
    assert model(X).shape == X.shape  # without backward, nothing is wrong


def test_reuse_is_named_even_when_the_shapes_differ():
    class Narrowing(nn.Layer):
        def __init__(self):
            self.relu, self.fc = nn.ReLU(), nn.Linear(3, 2)

        def forward(self, x):
            return self.relu(self.fc(self.relu(x)))

        def backward(self, dy):
            return self.relu.backward(self.fc.backward(self.relu.backward(dy)))

    with pytest.raises(ValueError, match="layer 'relu' twice"):
        both_passes(Narrowing())


def test_a_subclass_that_runs_its_base_class_twice_is_refused():
    class Doubled(nn.Tanh):
        def forward(self, x):
            return super().forward(super().forward(x))

        def backward(self, dy):
            return super().backward(super().backward(dy))

    with pytest.raises(ValueError, match="Doubled uses its base class twice"):
        both_passes(Doubled())


def test_two_backward_passes_that_overwrite_a_gradient_are_refused():
    class Fork(nn.Layer):
        def __init__(self):
            self.fc = nn.Linear(3, 3)

        def forward(self, x):
            return 2 * self.fc(x)

        def backward(self, dy):
            return self.fc.backward(dy) + self.fc.backward(dy)

    with pytest.raises(ValueError, match="layer 'fc' twice"):
        both_passes(Fork())


def test_a_layer_may_be_reused_if_its_forward_is_run_again_for_each_backward():
    class Recomputing(Twice):
        def forward(self, x):
            self.x = x
            return super().forward(x)

        def backward(self, dy):
            (inner,) = self.parts["inner"]
            inner(inner(self.x))
            dy = inner.backward(dy)
            inner(self.x)
            return inner.backward(dy)

    np.testing.assert_allclose(both_passes(Recomputing(Square())), 4 * X**3, rtol=1e-5)


def test_forward_may_be_called_twice_before_backward():
    class Scaled(nn.Tanh):
        def forward(self, x):
            return 2 * super().forward(x)

        def backward(self, dy):
            return 2 * super().backward(dy)

    class Holder(nn.Layer):
        def __init__(self):
            self.inner = Scaled()

        def forward(self, x):
            return self.inner(x)

        def backward(self, dy):
            return self.inner.backward(dy)

    model = nn.Sequential(Holder())
    model(X + 1)
    np.testing.assert_allclose(both_passes(model), 2 / np.cosh(X) ** 2, rtol=1e-4)


@pytest.mark.parametrize(
    "use",
    [
        both_passes,
        nn.Layer.state_dict,
        dk.optim.SGD().step,
        lambda model: dk.compile(model, X.shape),
    ],
)
def test_sharing_that_begins_after_construction_is_refused(use):
    model = nn.Sequential(nn.Linear(3, 3), nn.Sequential(nn.Linear(3, 3)))
    model[1][0].weight = model[0].weight
    with pytest.raises(ValueError, match=r"as 0\.weight and 1\.0\.weight"):
        use(model)
    model = nn.Sequential(nn.Tanh(), nn.Sequential(nn.Tanh()))
    model[1][0] = model[0]
    with pytest.raises(ValueError, match=r"both layer 0 and layer 1\.0"):
        use(model)


def test_names_that_collide_are_refused():
    with pytest.raises(ValueError, match=r"both named 'a\.b'"):
        nn.Sequential({"a.b": nn.Linear(3, 3), "a": nn.Sequential(b=nn.Linear(3, 3))})
    holder = Twice(nn.ReLU())
    holder.parts = {1: nn.Linear(3, 3), "1": nn.Linear(3, 3)}
    with pytest.raises(ValueError, match=r"both named 'parts\.1'"):
        holder.parameters()


def test_a_subclass_of_a_graph_trains_the_layers_in_its_attributes():
    class WithHead(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Linear(3, 3))
            self.first, self.head = self[0], nn.Linear(3, 2, bias=False)

        def forward(self, x):
            return self.head(super().forward(x))

        def backward(self, dy):
            return super().backward(self.head.backward(dy))

    assert list(WithHead().parameters()) == ["0.weight", "0.bias", "head.weight"]


# ---- Assignments


def lenet_trainer():
    return dk.Trainer(dk.models.lenet(), dk.datasets.mnist_sample(), device="cpu")


@pytest.mark.parametrize(
    ("owner", "name", "value", "words"),
    [
        (lambda t: t.model, "fc", nn.Linear(84, 3), "no layer is named 'fc'; there are conv1"),
        (lambda t: t.model, "gain", nn.Parameter([1.0]), "no layer is named 'gain'"),
        (lambda t: t.model, "fc3", torch.nn.Linear(84, 3), "must be a layer"),
        (lambda t: t.model, "relu1", None, "must be a layer"),
        (lambda t: t.model, "requires_grad", False, r"layer\.freeze\(\)"),
        (lambda t: t.model, "device", "cuda", r"to\(device="),
        (lambda t: t.model.conv1, "stride", 2, "cannot be changed"),
        (lambda t: t.model.conv1, "forward", abs, "no setting 'forward'"),
        (lambda t: t.model.conv1, "weight", np.zeros(3), r"set weight\.data"),
        (lambda t: t.model.conv1, "frozen", True, "no setting 'frozen'"),
        (lambda t: t.model.fc3, "out_features", 3, "cannot be changed"),
        (lambda t: t.model.fc3.weight, "requires_grad", False, "frozen = True"),
        (lambda t: t.model.fc3.weight, "froze", True, "did you mean 'frozen'"),
        (lambda t: nn.Residual(nn.ReLU()), "projection", nn.ReLU(), "no layer is named"),
        (lambda t: t.optimizer, "learning_rate", 0.1, "did you mean 'lr'"),
        (lambda t: t.optimizer, "momentum", -1, "momentum must be"),
        (lambda t: t.loss, "reduction", "sum", "no setting 'reduction'"),
        (lambda t: t, "epochs", 3, "no setting 'epochs'"),
        (lambda t: t, "scheduler", abs, "did you mean 'schedule'"),
    ],
)
def test_an_assignment_that_would_have_no_effect_is_refused(owner, name, value, words):
    with pytest.raises((AttributeError, TypeError, ValueError), match=words):
        setattr(owner(lenet_trainer()), name, value)


def test_a_subclass_of_augment_is_refused():
    class Mine(dk.datasets.Augment):
        pass

    with pytest.raises(TypeError, match="Mine would never run"):
        lenet_trainer().augment = Mine()


def test_setting_training_on_a_model_reaches_its_layers():
    model = nn.Sequential(nn.Dropout(0.9, inplace=True), nn.ReLU(inplace=True))
    model.training = False
    np.testing.assert_array_equal(model(X), np.maximum(X, 0))


def test_a_lax_load_returns_what_pytorchs_does(tmp_path):
    ours, theirs = (lib.Sequential(lib.Linear(3, 2), lib.Linear(2, 2)) for lib in (nn, torch.nn))
    arrays = {"0.weight": np.ones((2, 3), np.float32), "module.1.bias": np.ones(2, np.float32)}
    expected = theirs.load_state_dict({k: torch.tensor(v) for k, v in arrays.items()}, strict=False)
    left_out = ours.load_state_dict(arrays, strict=False)
    assert left_out._asdict() == expected._asdict()
    dk.save_weights(ours[:1], tmp_path / "first")
    assert dk.load_weights(ours, tmp_path / "first", strict=False) == (["1.weight", "1.bias"], [])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("size", [2, 3])
def test_the_gradient_of_max_pooling_goes_to_a_nan(compiled, size, device):
    x = np.random.default_rng(0).normal(size=(2, 2, 6, 6)).astype(np.float32)
    x[0, 0, 1, 1] = x[1, 1, 3, 4] = np.nan
    leaf = torch.tensor(x, requires_grad=True)
    torch.nn.functional.max_pool2d(leaf, size, 2).sum().backward()
    layer = nn.MaxPool2d(size, 2).to(device)
    layer = dk.compile(layer, x.shape, training=True) if compiled else layer
    y = layer(dk.backend.to_device(x, device))
    dx = layer.backward(dk.backend.namespace(y).ones_like(y))
    np.testing.assert_array_equal(dk.backend.to_numpy(dx), leaf.grad)
