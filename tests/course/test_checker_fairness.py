"""Right answers pass, borrowed ones earn nothing, and a report says only what it has shown."""

import random
import sys
import types
from unittest import mock

import numpy as np
import pytest
import student_layers
import student_speed
import student_training
import student_windows
import torch
from student_layers import blank, subclass
from test_checker_catalogue import check, edited

import dnnkit as dk
from dnnkit import nn, optim

# ---- Other libraries


def conv_by_pytorch(self, x):
    self.x = x
    arrays = [torch.from_numpy(np.array(a)) for a in (x, self.weight.data, self.bias.data)]
    return torch.conv2d(*arrays, self.stride, self.padding).numpy()


@pytest.mark.parametrize("methods", ["forward", None])
def test_a_compiled_function_of_pytorch_earns_nothing(methods):
    report = dk.check(subclass(nn.Conv2d, forward=conv_by_pytorch), methods=methods)
    assert report.score == 0 and "calls torch." in report.message


def test_pytorch_earns_nothing_in_a_function_or_an_optimiser():
    def update(self, w, g, lr, t, velocity):
        velocity[...] = self.momentum * velocity + g
        torch.from_numpy(w).sub_(torch.from_numpy(velocity), alpha=lr)

    def pointwise(x, w):
        return torch.conv2d(torch.tensor(x), torch.tensor(w)).numpy()

    for report in (
        dk.check(subclass(optim.SGD, update=update)),
        dk.check(pointwise, exercise="pointwise"),
    ):
        assert report.score == 0 and "calls torch." in report.message


@pytest.mark.parametrize(
    ("module", "defined_in", "name", "allowed"),
    [
        ("jax.nn", "jax._src.nn.functions", "relu", False),
        ("scipy.signal", "scipy.signal._signaltools", "correlate", False),
        ("scipy.special", "scipy.special._logsumexp", "softmax", False),
        ("scipy.special", "scipy.special._logsumexp", "logsumexp", True),
        ("torchlight", "torchlight", "relu", True),
    ],
)
def test_other_libraries_are_recognised_by_name(module, defined_in, name, allowed, monkeypatch):
    namespace = {"__name__": defined_in}
    exec(f"def {name}(x, dy): return dy * (x > 0)", namespace)
    monkeypatch.setitem(sys.modules, module, types.SimpleNamespace(**{name: namespace[name]}))
    kind = subclass(nn.ReLU, backward=lambda self, dy: namespace[name](self.x, dy))
    assert dk.check(kind, methods="backward").score == allowed


def test_a_function_that_jax_has_already_compiled_earns_nothing(monkeypatch):
    jax = types.ModuleType("jax")
    exec("def relu(x, dy): return dy * (x > 0)", vars(jax))
    state = {"jit": True}
    jax.disable_jit = lambda: mock.patch.dict(state, jit=False)
    monkeypatch.setitem(sys.modules, "jax", jax)

    def backward(self, dy):  # a compiled call runs none of JAX's Python code
        return dy * (self.x > 0) if state["jit"] else jax.relu(self.x, dy)

    assert "calls jax.relu" in dk.check(subclass(nn.ReLU, backward=backward)).message


def test_the_librarys_optimisers_earn_nothing_but_its_shape_rules_may_be_used():
    inherited = subclass(
        optim.AdamW, update=lambda self, *a, **k: optim.AdamW.update(self, *a, **k)
    )
    assert dk.check(inherited).passed and dk.check(inherited, methods="update").score == 0
    shaped = edited(
        student_windows.LoopConv,
        "np.zeros((len(images), self.out_channels, rows, cols))",
        "np.zeros(self.output_shape(images.shape))",
    )
    assert dk.check(shaped, methods=["forward", "backward"]).passed


@pytest.mark.parametrize(
    ("solution", "old", "new"),
    [
        (student_layers.Logistic, "1 / (1 + np.exp(-z))", "nn.activations.sigmoid(z)"),
        (
            student_windows.LoopAvgPool,
            "return out",
            "return ops.pool.avg_pool(images, self.window, kh * kw)",
        ),
        (student_layers.ChannelNorm, "return out", "self.update_running_statistics(0, 1, 2)"),
    ],
)
def test_the_functions_that_the_librarys_layers_call_earn_nothing(solution, old, new):
    kind = edited(solution, old, f"from dnnkit import ops; {new}" if "ops." in new else new)
    report = dk.check(kind, methods="forward")
    assert report.score == 0 and "calls dnnkit." in report.message


# ---- Right answers

SHARED = np.random.default_rng(5)
FRESH = np.random.default_rng  # a name that the checker cannot replace


def noise(draw, slope=1):
    def forward(self, x):
        self.factor = 0.5 + draw(x.shape)
        return x * self.factor

    return subclass(nn.Layer, forward=forward, backward=lambda s, dy: slope * dy * s.factor)


@pytest.mark.parametrize(
    "draw",
    [
        lambda shape: np.random.default_rng().random(shape),
        lambda shape: np.random.rand(*shape),  # noqa: NPY002
        lambda shape: SHARED.random(shape),
        lambda shape: random.random(),
    ],
)
def test_a_random_layer_is_checked_with_the_same_numbers_every_time(draw):
    def states():
        return random.getstate(), str(np.random.get_state()), SHARED.bit_generator.state  # noqa: NPY002

    before = states()
    assert dk.check(noise(draw)).passed
    assert "2 times" in dk.check(noise(draw, slope=2)).message
    assert states() == before and np.random.default_rng is FRESH


def test_a_layer_that_cannot_be_repeated_is_not_called_wrong():
    report = dk.check(noise(lambda shape: FRESH().random(shape)))
    assert report.status == "to do" and "random numbers" in report.message


def test_finite_differences_accept_either_slope_at_a_kink():
    def forward(self, x):
        self.x = x
        return np.maximum(x, 0)

    def with_slope(slope):
        kind = subclass(
            nn.Layer, forward=forward, backward=lambda s, d: d * np.heaviside(s.x, slope)
        )
        return dk.check(kind, inputs=np.array([[0.0, 1, -2, 0]])).passed

    assert [with_slope(slope) for slope in (0, 0.5, 1, 2)] == [True, True, True, False]


def test_finite_differences_of_a_large_output_accept_a_zero_gradient():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Scale(1e4))
    assert dk.check(model, inputs=(6, 3)).passed  # the norm removes the bias


def test_finite_differences_refuse_a_forward_that_rounds_inside():
    def forward(self, x):
        return 3 * x.astype(np.float32).astype(x.dtype)

    with pytest.raises(ValueError, match="rounds its values"):
        dk.check(subclass(nn.Layer, forward=forward, backward=lambda self, dy: 3 * dy))


class Embedding(nn.Layer):
    def __init__(self):
        self.table = nn.Parameter(np.ones((4, 2)))

    def forward(self, words):
        self.words = words
        return self.table.data[words]

    def backward(self, dy):
        self.table.grad = np.eye(4)[self.words].T @ dy


def test_an_integer_input_needs_no_gradient():
    assert dk.check(Embedding, inputs=np.array([0, 3, 3])).passed


def test_an_input_that_is_put_back_with_rounding_is_unchanged():
    def central(f, x, h, back=1):
        slopes = np.zeros_like(x)
        for i in np.ndindex(x.shape):
            x[i] += h
            high = f(x)
            x[i] -= 2 * h
            slopes[i] = (high - f(x)) / (2 * h)
            x[i] += h * back
        return slopes

    assert dk.check(central, exercise="numerical_gradient").grade(points=2).points == 2
    almost = dk.check(lambda *a: central(*a, back=1 + 1e-7), exercise="numerical_gradient")
    assert "changes x in place" in almost.message


# ---- One fault does not make other parts wrong


@pytest.mark.parametrize("ending", ["", "return self.dx", "raise NotImplementedError"])
def test_right_parameter_gradients_keep_their_marks_without_an_input_gradient(ending):
    kind = edited(student_layers.Dense, "return np.dot(grad, self.weight.data)", ending)
    report = dk.check(kind, methods="backward")
    assert report.score == pytest.approx(2 / 3) and "second call" not in report.message
    assert "[ok] weight gradient" in repr(report) and "[ok] bias gradient" in repr(report)


def test_right_running_statistics_keep_their_marks_without_an_output():
    report = dk.check(edited(student_layers.ChannelNorm, "return out", ""), methods="forward")
    assert report.score == pytest.approx(2 / 3) and "returned None" in report.message


# ---- Only what the probes show


def test_a_step_inside_backward_is_reported_as_one_fault():
    step = "self.weight.data -= dw; return np.dot(grad"
    report = dk.check(edited(student_layers.Dense, "return np.dot(grad", step))
    assert report.message == (
        "Your backward changes weight in place. Only the optimiser may change a parameter."
    )
    assert report.score == 0.5  # the output is right, dx is wrong, and the other two earn half


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        (("self.out = out", "self.running_mean = self.running_mean.data"), "running_mean"),
        (("var + self.eps", "var"), "eps"),
    ],
)
@pytest.mark.parametrize("skip", [[], ["eps"]])
def test_an_earlier_batch_is_not_blamed_for_other_faults(edits, words, skip, monkeypatch):
    report = dk.check(edited(student_layers.ChannelNorm, *edits), skip=skip)
    assert not report.passed and "earlier" not in report.message
    assert words in report.message or skip


def test_a_value_that_is_kept_for_each_shape_is_found():
    def backward(self, dy):
        return dy * vars(self).setdefault("masks", {}).setdefault(dy.shape, self.x > 0)

    assert "earlier batch" in dk.check(subclass(nn.ReLU, backward=backward)).message


def test_a_second_fault_is_not_claimed_where_the_result_is_right():
    edit = (
        "np.sum(patch * self.weight.data[f, c])",
        "np.sum(patch * self.weight.data[f, c, :: 1 if p else -1, :: 1 if p else -1])",
    )
    report = dk.check(edited(student_windows.LoopConv, *edit))
    assert not report.passed and "something else" not in report.message


# ---- The ends of each range


@pytest.mark.parametrize(
    ("solution", "old", "new"),
    [
        (student_training.crop_and_flip, "4 + dr : 4 + dr + h", "4 + dr : dr - 4"),
        (student_training.crop_and_flip, "4 + dc : 4 + dc + w", "4 + dc : dc - 4"),
        (student_training.crop_and_flip, "    big =", "    dr = max(dr, -3)\n    big ="),
        (student_training.dead_share, "    return", "    assert out.any()\n    return"),
        (student_training.he_std, "dims[1:]", "dims[1:4]"),
        (student_speed.pick_winner, "error <= tolerance", "error < tolerance"),
        (student_speed.master_step, "np.isinf(g).any()", "(g == np.inf).any()"),
        (student_speed.master_step, "np.isinf(g).any()", "np.isinf(g.sum())"),
        (student_speed.bias_relu_thread, "k >= n", "not 0 < k < n"),
        (student_speed.bias_relu_thread, "// pixels", "// 3"),
        (student_speed.time_kernel, "/ n", "/ max(n, 2)"),
        (student_speed.fft_conv, ": h - r + 1, : w - s + 1", ": 1 - r, : 1 - s"),
        (student_speed.pointwise, "w[:, :, 0, 0]", "w.squeeze()"),
        (student_layers.Drop, "> self.p", "> (self.p or 0.5)"),
        (student_layers.ChannelNorm, "self.momentum", "self.momentum or 0.1"),
        (student_windows.LoopAvgPool, "r : r + kh, s : s + kw", "r : r + max(kh, sh), s : s + kw"),
    ],
)
def test_code_that_fails_only_at_the_end_of_a_range_does_not_pass(solution, old, new):
    assert check(edited(solution, old, new)).status == "failed"


# ---- An optimiser that the library does not have


class Adagrad(optim.Optimizer):
    slots = ("total",)

    def update(self, w, g, lr, t, total):
        total += g * g
        w -= lr * g / (total**0.5 + 1e-10)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("w -= ", "w = w - ", "does not change the weights"),
        ("w -= ", "w += ", "along the gradient"),
        ("total += ", "total = total + ", "new array to total"),
        (" + 1e-10", "", "when the gradient is zero"),
        ("g * g", "g", "NaN or infinity"),
    ],
)
def test_mistakes_in_a_new_optimiser_are_named(old, new, words):
    report = dk.check(edited(Adagrad, old, new))
    assert not report.passed and words in report.mistake, report


def test_new_optimisers_that_are_right_pass():
    def with_noise_and_decay(self, w, g, lr, t):
        w -= lr * (g + 5 * w) + np.random.default_rng().normal(size=w.shape)

    def without_a_rate(self, w, g, lr, t):
        w -= np.sign(g) / t

    for update in (with_noise_and_decay, without_a_rate):
        assert dk.check(subclass(optim.Optimizer, update=update)).passed

    def step(self, model):
        for parameter in model.parameters().values():
            parameter.data -= self.lr * parameter.grad

    assert dk.check(subclass(optim.Optimizer, step=step)).passed
    assert dk.check(subclass(optim.Optimizer, step=step), exercise="SGD", skip="momentum").passed
    assert dk.check(subclass(optim.Optimizer)).status == "to do"
    assert dk.check(Adagrad(lr=3)).grade(points=1).points == 1
    assert dk.check(subclass(optim.Optimizer, update=blank)).status == "to do"
    assert "NameError" in dk.check(edited(Adagrad, "g * g", "grad**2")).message


def test_an_optimiser_that_shares_state_between_parameters_fails():
    def update(self, w, g, lr, t, velocity):
        self.v = self.momentum * getattr(self, "v", 0) + g
        w -= lr * self.v

    assert dk.check(subclass(optim.SGD, update=update)).status == "failed"


def test_a_new_optimiser_can_be_compared_with_an_exercise():
    def update(self, w, g, lr, t):
        w -= lr * g

    plain = subclass(optim.Optimizer, update=update)
    assert dk.check(plain, exercise="SGD", skip="momentum").passed
    assert not dk.check(plain, exercise="SGD").passed
