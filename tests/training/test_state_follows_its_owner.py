"""State belongs to the right thing: a parameter, a layer, the epoch, or one run's file."""

import contextlib
import itertools
import signal
import sys
import warnings

import numpy as np
import pytest
import torch

import dnnkit as dk
from dnnkit import nn, optim

both_steps = pytest.mark.parametrize("compiled", [False, True], ids=["plain", "compiled"])


def noise(count=40, split=0):
    images = np.random.default_rng(0).integers(0, 256, (count, 8, 8), np.uint8)
    return dk.datasets.from_arrays(images, np.sort(np.arange(count) % 3), seed=split)


def make(*middle, optimizer=None, data=None, dilation=1, device="cpu", **settings):
    dk.seed(0)
    conv = nn.Conv2d(1, 2, 3, padding="same", dilation=dilation)
    model = nn.Sequential(conv, *middle, flatten=nn.Flatten(), fc=nn.Linear(128, 3))
    settings = {"batch_size": 8, "deterministic": True, "device": device} | settings
    return dk.Trainer(model, data or noise(), optimizer, **settings)


def fit(trainer, steps):
    trainer.fit(steps=steps, progress=False)
    return trainer


# ---- The optimiser


@both_steps
@pytest.mark.parametrize("rule", ["SGD", "Adam"])
def test_a_new_or_thawed_parameter_starts_afresh_as_in_pytorch(rule, compiled, device):
    settings = {"lr": 0.01} | ({"momentum": 0.9} if rule == "SGD" else {})
    optimizer = getattr(optim, rule)(**settings)
    trainer = make(optimizer=optimizer, compile=compiled, device=device, precision="float64")
    model, twins = trainer.model, {}
    model[0].bias.frozen = True
    for step in range(9):
        if step == 3:
            model.fc = nn.Linear(128, 3).to(device, "float64")
        model[0].bias.frozen = step < 5
        for p in model.parameters().values():
            if p not in twins:
                twin = torch.tensor(p.numpy(), requires_grad=True)
                twins[p] = twin, getattr(torch.optim, rule)([twin], **settings)
        fit(trainer, 1)
        for name, gradient in model.gradients().items():
            twin, theirs = twins[model.parameters()[name]]
            twin.grad = torch.tensor(gradient)
            theirs.step()
            np.testing.assert_allclose(model.state_dict()[name], twin.detach(), rtol=1e-9)


def test_a_slice_of_a_model_shares_its_momentum():
    model, optimizer = nn.Sequential(nn.ReLU(), nn.Linear(1, 1, False)), optim.SGD(1, 0.5)
    model[1].weight.data, model[1].weight.grad = [[0.0]], [[1.0]]
    for part in (model, model[1:], model[1]):
        optimizer.step(part)
    assert model[1].weight.data.item() == -(1 + 1.5 + 1.75)


@both_steps
def test_an_optimisers_own_step_gets_the_scheduled_rate_and_true_gradients(compiled, device):
    class Plain(optim.Optimizer):
        def step(self, model):
            for parameter in model.parameters().values():
                parameter.data -= self.lr * parameter.grad

    settings = {"schedule": optim.CosineDecay(2), "compile": compiled, "device": device}
    own = fit(make(optimizer=Plain(0.1), loss_scale=64, **settings), 6)
    built_in = fit(make(optimizer=optim.SGD(0.1), **settings), 6)
    np.testing.assert_allclose(own.history.loss, built_in.history.loss, rtol=1e-4)
    assert own.lr == 0.1 > own.history.lr[-1]


# ---- Layers


@both_steps
def test_eval_on_one_layer_holds_in_a_trainer(compiled, device):
    middle = (nn.BatchNorm2d(2).eval(), nn.ReLU(), nn.Dropout(0.9).eval())
    trainer = make(*middle, compile=compiled, device=device, batch_size=99, precision="float64")
    twin = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3, padding=1), torch.nn.BatchNorm2d(2))
    twin.add_module("relu", torch.nn.ReLU())
    twin.add_module("flatten", torch.nn.Flatten())
    twin.add_module("fc", torch.nn.Linear(128, 3))
    before, data = trainer.model.state_dict(), trainer.data
    twin.double().eval().load_state_dict({k: torch.tensor(v) for k, v in before.items()})
    x = torch.tensor((data.train.images / 255 - data.mean) / data.std)
    torch.nn.functional.cross_entropy(twin(x), torch.tensor(data.train.labels)).backward()
    for name, gradient in fit(trainer, 1).model.gradients().items():
        np.testing.assert_allclose(gradient, twin.get_parameter(name).grad, atol=1e-10)
    assert not trainer.model.state_dict()["1.running_mean"].any()
    trainer.model[1].train()
    assert fit(trainer, 1).model.state_dict()["1.running_mean"].all()


@both_steps
def test_a_model_that_is_wholly_in_inference_mode_still_trains(compiled):
    ours, usual = (make(nn.BatchNorm2d(2), nn.Dropout(), compile=compiled) for _ in range(2))
    ours.model.eval()
    np.testing.assert_array_equal(fit(ours, 3).history.loss, fit(usual, 3).history.loss)
    assert not ours.model[1].training


class NumpyScale(nn.Layer):
    """Its backward, its buffer and its inner layer all meet code that only NumPy can run."""

    def __init__(self):
        self.gain, self.calls, self.inner = nn.Parameter([1.5]), nn.Buffer([0]), nn.Tanh()

    def forward(self, x):
        self.calls.data += 1
        self.x = x
        return self.inner(x * self.gain.data)

    def backward(self, dy):
        dx = np.zeros(self.x.shape)
        dx += self.inner.backward(dy)
        self.gain.grad = np.array([(dx * self.x).sum()])
        return dx * self.gain.data


class NumpyConv(nn.Conv2d):
    def forward(self, x):
        self.x, y = x, np.zeros(self.output_shape(x.shape))
        y += np.einsum("nchw,kc->nkhw", x, self.weight.data[:, :, 0, 0])
        return y


class NumpyLoss(nn.Loss):
    def forward(self, output, target):
        self.error = output - np.eye(3)[target]
        return np.mean(self.error**2)

    def backward(self):
        return 2 * self.error / self.error.size


@pytest.mark.gpu
@both_steps
def test_code_for_numpy_alone_trains_on_a_gpu(compiled):
    def run(device):
        dk.seed(1)
        middle = (NumpyScale(), NumpyConv(2, 2, 1, bias=False))
        return fit(make(*middle, loss=NumpyLoss(), device=device, compile=compiled), 6)

    with pytest.warns(UserWarning, match="works only with NumPy"):
        on_gpu = run("cuda")
        assert on_gpu.evaluate().loss > 0 and on_gpu.probe().loss > 0
    on_cpu = run("cpu")
    on_cpu.evaluate()
    assert on_gpu.device == "cuda"
    for name, array in on_cpu.model.state_dict().items():
        np.testing.assert_allclose(on_gpu.model.state_dict()[name], array, atol=1e-4)


# ---- The epoch


@pytest.mark.parametrize("steps", [3, 4, 6])
def test_the_schedule_goes_on_from_its_place_with_new_data(steps, tmp_path):
    trainer = fit(make(schedule=optim.CosineDecay(4)), steps)
    epoch, rate = trainer.epoch, trainer.lr_at(trainer.step)
    trainer.data = noise(200)
    assert trainer.epoch == pytest.approx(epoch)
    trainer.save(tmp_path / "run")
    resumed = make(data=noise(200))
    resumed.restore(tmp_path / "run")
    for each in (trainer, resumed):
        history = each.fit(epochs=1, progress=False)
        assert history.lr[steps] == pytest.approx(rate)
        assert each.epoch == pytest.approx(epoch + 1) and len(history.evaluations) == 1
    np.testing.assert_array_equal(resumed.history.loss, trainer.history.loss)


@both_steps
def test_an_interrupt_at_any_call_leaves_a_whole_step(compiled, device):
    trainer = make(nn.BatchNorm2d(2), compile=compiled, device=device, schedule=lambda _: 0.5)
    fit(trainer, 1)
    start, calls = trainer.state(), 0
    whole = {1: start.weights, 2: fit(trainer, 1).model.state_dict()}

    def interrupt(frame, event, _):
        nonlocal calls
        is_ours = frame.f_globals.get("__name__", "").startswith("dnnkit.")
        # Python drops an exception that a profiler raises as a generator resumes.
        if event == "call" and is_ours and not frame.f_code.co_flags & 0x20:
            calls -= frame.f_code.co_name not in ("__enter__", "__exit__")
            if calls == 0:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)

    handler, steps = signal.signal(signal.SIGINT, signal.default_int_handler), set()
    try:
        for call in itertools.chain(range(1, 30), range(30, 10_000, 3)):
            trainer.load_state(start)
            calls = call
            try:
                sys.setprofile(interrupt)
                trainer.advance()
                break
            except KeyboardInterrupt:
                steps.add(trainer.step)
                assert not dk.backend.random.deterministic.get() and trainer.lr == 0.05
                np.testing.assert_equal(trainer.model.state_dict(), whole[trainer.step])
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, handler)
    assert 1 in steps and trainer.step == 2


# ---- Files


def test_a_checkpoint_checks_the_settings_of_layers_and_the_split(tmp_path):
    fit(make(nn.Dropout(0.1)), 2).save(path := tmp_path / "run")
    for other, words in (
        (make(nn.Dropout(0.8)), "layer '1' has p=0.1 there, and 0.8 here; set it to 0.1"),
        (make(nn.Dropout(0.1), dilation=2), "layer '0' has (padding|dilation)="),
        (make(nn.Dropout(0.1), data=noise(split=1)), "other training images"),
    ):
        with pytest.raises(ValueError, match=words):
            other.restore(path)
    (other := make(nn.Dropout(0.8))).restore(path, settings=False)
    assert (other.step, other.model[1].p) == (2, 0.8)


def test_settings_that_no_constructor_allows_and_eval_come_back(tmp_path):
    trainer = make(nn.BatchNorm2d(2).eval(), optimizer=optim.SGD(0.01, 0.9, nesterov=True))
    trainer.optimizer.momentum = 0
    fit(trainer, 2).save(tmp_path / "run")
    (resumed := make(nn.BatchNorm2d(2))).restore(tmp_path / "run")
    np.testing.assert_array_equal(fit(resumed, 2).history.loss, fit(trainer, 2).history.loss)


@pytest.mark.parametrize(("lr", "steps"), [(50, 3), (50, 30), (1e6, 1)])
def test_a_diverged_run_does_not_destroy_its_good_checkpoint(lr, steps, tmp_path):
    trainer = make(optimizer=optim.SGD(0.01))
    trainer.autosave(tmp_path / "run.st")
    good = fit(fit(trainer, 4), 4).model.state_dict()
    assert [file.name for file in tmp_path.iterdir()] == ["run.st"]
    trainer.lr = lr
    with contextlib.suppress(FloatingPointError):
        fit(trainer, steps)
    trainer.restore(tmp_path / "run.1.st")
    np.testing.assert_equal(trainer.model.state_dict(), good)


def test_another_runs_checkpoint_is_never_lost(tmp_path):
    path = tmp_path / "run.st"
    assert fit(make(), 3).save(path) is None
    with pytest.raises(FileExistsError, match="whole checkpoint"):
        dk.save_weights(make().model, path)
    second = make()
    second.restore(second.save(path))
    assert second.step == 3


def test_every_failed_autosave_is_told(tmp_path):
    trainer, folder = make(), tmp_path / "gone"
    folder.mkdir()
    trainer.autosave(folder / "run")
    folder.rmdir()
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("default")
        fit(fit(trainer, 1), 1)
    assert ["autosave failed" in str(warning.message) for warning in told] == [True, True]
    assert isinstance(trainer.autosave_error, OSError) and trainer.step == 2
