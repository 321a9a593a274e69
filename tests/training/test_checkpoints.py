"""Checkpoints: exact resumption, and files that are damaged, mismatched or half written."""

import csv
import json
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import dnnkit as dk
from dnnkit import nn, optim
from dnnkit.training import Event
from dnnkit.training.checkpoints import checkpoint
from dnnkit.training.checkpoints.files import read_arrays, write_arrays

DIGITS = dk.datasets.mnist_sample()
FEW = dk.datasets.from_arrays(
    DIGITS.train.images[:100],
    DIGITS.train.labels[:100],
    test=(DIGITS.test.images[:20], DIGITS.test.labels[:20]),
)
FIXTURE = Path(__file__).with_name("version-1.safetensors")


def small(activation=nn.ReLU, channels=2):
    return nn.Sequential(
        nn.Conv2d(1, channels, 5, 6),
        nn.BatchNorm2d(channels),
        activation(),
        nn.Dropout(0.1),
        nn.Flatten(),
        nn.Linear(16 * channels, 10),
    )


def make(device="cpu", weights=0, model=small, data=FEW, **settings):
    dk.seed(weights)
    return dk.Trainer(model(), data, device=device, **settings)


def unusual(device="cpu", **changes):
    """A trainer that has no setting at its default."""
    settings = {
        "optimizer": optim.AdamW(0.01, (0.8, 0.99), max_grad_norm=2),
        "schedule": optim.PiecewiseLinear([0, 1, 4], [0.1, 1, 0]),
        "augment": dk.datasets.Augment(crop=2, flip=True, cutout=4),
        "batch_size": 32,
        "seed": 7,
        "deterministic": True,
    }
    return make(device, **settings | changes)


def train(trainer, steps):
    trainer.fit(steps=steps, evaluate=True, progress=False)
    return trainer


def everything(trainer):
    state = trainer.state()
    return vars(state) | {
        "optimizer": repr(state.optimizer),
        "optimizer_state": {name: vars(kept) for name, kept in state.optimizer_state.items()},
        "history": vars(state.history.copy()),
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


# ---- Carrying on


@pytest.mark.parametrize(
    ("stop", "changes"),
    [
        (0, {}),
        (4, {"optimizer": optim.SGD(0.1, 0.9, nesterov=True), "schedule": optim.CosineDecay(3)}),
        (6, {"precision": "float16", "schedule": optim.StepDecay(1, 0.5)}),
        (6, {"precision": "bfloat16", "loss_scale": 8}),
        (3, {"precision": "float64", "compile": False, "schedule": None}),
    ],
)
def test_a_restored_run_equals_an_uninterrupted_one(stop, changes, device, path):
    whole = train(unusual(device, **changes), 11)  # an epoch has 4 steps
    train(unusual(device, **changes), stop).save(path)
    resumed = train(make(device, weights=1), 1)
    resumed.restore(path)
    np.testing.assert_equal(everything(train(resumed, 11 - stop)), everything(whole))


def test_changes_by_hand_come_back(path):
    trainer = train(unusual(), 2)
    trainer.optimizer.lr = 0.003
    trainer.model[1].freeze()
    trainer.model[0].algorithm = {"forward": "im2col"}
    trainer.history.events.append(Event(2, "rate → 0.003"))
    trainer.save(path)
    resumed = make(weights=1)
    resumed.restore(path)
    assert resumed.model[1].weight.frozen
    np.testing.assert_equal(everything(train(resumed, 3)), everything(train(trainer, 3)))


@pytest.mark.gpu
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_the_other_device_carries_on_within_rounding(first, second, path):
    trainer = train(unusual(first, optimizer=optim.SGD(0.05, 0.9)), 3)
    trainer.save(path)
    moved = make(second)
    moved.restore(path)
    assert moved.device == second
    np.testing.assert_allclose(train(moved, 4).history.loss, train(trainer, 4).history.loss, 1e-3)


def test_the_first_version_still_opens_and_trains_on():
    """The file is `train(unusual(), 6)`, as release 0.1 saved it. Never write it again."""
    trainer = make(weights=1)
    trainer.restore(FIXTURE)
    assert (trainer.step, trainer.batch_size, trainer.optimizer.betas) == (6, 32, (0.8, 0.99))
    np.testing.assert_array_equal(trainer.history.loss, read_arrays(FIXTURE)[0]["history.loss"])
    expected = train(unusual(), 9).history.loss
    np.testing.assert_allclose(train(trainer, 3).history.loss, expected, rtol=1e-3)


def test_the_trainers_own_settings_can_be_kept(path):
    train(unusual(), 3).save(path)
    trainer = make(optimizer=optim.SGD(0.5), batch_size=32)
    trainer.restore(path, settings=False)
    assert (trainer.step, trainer.optimizer.lr, trainer.schedule) == (3, 0.5, None)
    with pytest.raises(ValueError, match="of batch_size=32, not 50"):
        make(batch_size=50).restore(path, settings=False)


# ---- A student's own code


class Lion(optim.Optimizer):
    slots = ("trend",)

    def __init__(self, lr, fade=0.9):
        super().__init__(lr)
        self.fade, self._calls = fade, 0

    def update(self, w, g, lr, t, trend):
        self._calls += 1
        trend += (1 - self.fade) * (g - trend)
        w -= lr * np.sign(trend) / self._calls**0.1


def waves(epoch):
    return 1 + np.sin(epoch)


def test_own_code_carries_on_exactly_once_the_trainer_has_it(path):
    trainer = train(unusual(optimizer=Lion(0.01, 0.5), schedule=waves), 3)
    trainer.save(path)
    with pytest.raises(ValueError, match=r"your own optimiser, Lion.*optimizer=Lion"):
        make(schedule=waves).restore(path)
    with pytest.raises(ValueError, match="your own schedule, waves"):
        make(optimizer=Lion(1)).restore(path)
    make(batch_size=32).restore(path, settings=False)
    resumed = make(optimizer=Lion(1), schedule=waves)
    resumed.restore(path)
    np.testing.assert_equal(everything(train(resumed, 3)), everything(train(trainer, 3)))


class OwnMomentum(optim.Optimizer):
    """Keeps its state as a first attempt would: in a dictionary, from a `step` of its own."""

    def __init__(self, lr):
        super().__init__(lr)
        self.velocity, self.rates = {}, []

    def step(self, model):
        self.rates.append(self.lr)
        for name, parameter in model.parameters().items():
            self.velocity[name] = 0.9 * self.velocity.get(name, 0) + parameter.grad
            parameter.data -= self.lr * self.velocity[name]


def test_what_an_own_optimiser_keeps_outside_its_slots_comes_back(path):
    trainer = train(unusual(optimizer=OwnMomentum(0.01)), 3)
    trainer.save(path)
    state, resumed = trainer.state(), make(optimizer=OwnMomentum(1))
    resumed.restore(path)
    losses = train(trainer, 3).history.loss
    np.testing.assert_array_equal(train(resumed, 3).history.loss, losses)
    trainer.load_state(state)
    np.testing.assert_array_equal(train(trainer, 3).history.loss, losses)
    assert resumed.optimizer.rates == trainer.optimizer.rates == list(trainer.history.lr)


def test_state_that_no_file_can_hold_is_refused_by_name(path):
    trainer = make(optimizer=Lion(0.01))
    trainer.optimizer.notes = {id(trainer.model): np.zeros(3)}
    with pytest.raises(ValueError, match="cannot hold Lion's notes"):
        trainer.save(path)
    assert not path.exists()


# ---- Files that do not fit


OTHER_ORDER = dk.datasets.from_arrays(
    FEW.train.images, FEW.train.labels[::-1], test=(FEW.test.images, FEW.test.labels)
)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"model": dk.models.lenet}, "another model"),
        ({"model": lambda: small(nn.Tanh)}, "2 is ReLU there, and Tanh here"),
        ({"model": lambda: small(channels=3)}, r"0.weight has shape \(2, 1, 5, 5\), not"),
        ({"data": DIGITS}, r"other data.*\(100, 1, 28, 28\).*MNIST sample"),
        ({"data": OTHER_ORDER}, "other labels"),
        ({"loss": nn.MSELoss()}, "its loss is CrossEntropyLoss"),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(other, message):
    trainer = train(make(**other), 1)
    before = everything(trainer)
    with pytest.raises(ValueError, match=rf"version-1.safetensors: .*{message}"):
        trainer.restore(FIXTURE)
    np.testing.assert_equal(everything(trainer), before)


def test_a_cut_or_altered_file_is_refused_or_read_correctly(path):
    whole, chance = FIXTURE.read_bytes(), random.Random(0)
    header = 8 + int.from_bytes(whole[:8], "little")
    trainer, reference = train(make(), 1), make()
    reference.restore(FIXTURE)
    start, before, correct = trainer.state(), everything(trainer), everything(reference)
    for _ in range(600):
        at = chance.randrange(chance.choice([9, header, len(whole)]))
        byte = bytes([chance.choice([whole[at] ^ 1 << chance.randrange(8), *b' 0123456789"IU'])])
        ending = chance.choice([b"", byte + whole[at + 1 :], byte + whole[at:], whole[at + 1 :]])
        path.write_bytes(whole[:at] + ending)
        try:
            trainer.restore(path)
        except ValueError as error:
            assert path.name in str(error)
            np.testing.assert_equal(everything(trainer), before)
        else:
            np.testing.assert_equal(everything(trainer), correct)
            trainer.load_state(start)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda run, arrays: run["optimizer"].update(name="os.system"),
        lambda run, arrays: run["settings"].update(precision="float8"),
        lambda run, arrays: run["settings"].update(seed="seven"),
        lambda run, arrays: run.pop("loss_scale"),
        lambda run, arrays: arrays.pop("optimizer.square.5.bias"),
        lambda run, arrays: arrays.update({"history.lr": np.zeros(2)}),
    ],
)
def test_nonsense_under_a_sound_checksum_changes_nothing(spoil, path):
    arrays, metadata = read_arrays(FIXTURE)
    run = json.loads(metadata["run"])
    spoil(run, arrays)
    text = json.dumps(run)
    write_arrays(path, arrays, metadata | {"run": text, "sha256": checkpoint.digest(text, arrays)})
    trainer = train(make(precision="float64"), 2)
    before = everything(trainer)
    with pytest.raises(ValueError, match="cannot restore"):
        trainer.restore(path)
    np.testing.assert_equal(everything(trainer), before)


def test_other_files_are_told_apart(path):
    with pytest.raises(FileNotFoundError, match="no file at"):
        make().restore(path)
    arrays, metadata = read_arrays(FIXTURE)
    write_arrays(path, arrays, metadata | {"version": "3"})
    with pytest.raises(ValueError, match=r"version 3.*upgrade dnnkit"):
        make().restore(path)
    path.unlink()  # weights do not replace a whole checkpoint
    dk.save_weights(small(), path)
    with pytest.raises(ValueError, match=r"not a checkpoint.*load_weights"):
        make().restore(path)
    torch.save({"weight": torch.zeros(3)}, path)
    with pytest.raises(ValueError, match="not a safetensors file"):
        dk.load_weights(small(), path)


# ---- Saves that fail

CUT_SHORT = """
import resource, signal, sys
import dnnkit as dk
trainer = dk.Trainer(dk.models.mlp(), dk.datasets.mnist_sample(), device="cpu")
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
trainer.save(sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("killed", [True, False], ids=["killed", "no room"])
def test_a_save_that_is_cut_short_leaves_the_earlier_checkpoint(killed, path):
    """After 100 kB, the system either kills the process or refuses to write more."""
    path.write_bytes(FIXTURE.read_bytes())
    command = [sys.executable, "-c", CUT_SHORT, path, "SIG_DFL" if killed else "SIG_IGN"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert path.read_bytes() == FIXTURE.read_bytes()
    drafts = [file.stat().st_size for file in path.parent.iterdir() if file != path]
    if killed:
        assert (ended.returncode, drafts) == (-signal.SIGXFSZ, [100_000])
    else:
        assert (f"cannot write {path}" in ended.stderr, drafts) == (True, [])


# ---- Autosave


def step_in(path):
    trainer = make()
    trainer.restore(path)
    return trainer.step


def test_autosave_writes_when_due_and_at_the_end_of_a_fit(path):
    trainer = make()
    trainer.autosave(path, seconds=3600)
    trainer.advance()
    assert not path.exists()
    train(trainer, 1)
    assert step_in(path) == 2
    trainer.autosave(path, seconds=0)
    trainer.advance()
    assert step_in(path) == 3
    trainer.autosave(None)
    train(trainer, 1)
    assert step_in(path) == 3
    assert list(path.parent.iterdir()) == [path]


def test_autosave_sets_another_runs_file_aside_but_continues_its_own(path):
    train(make(), 5).save(path)
    for restores in (False, True):
        trainer = make()
        trainer.autosave(path)
        if restores:
            trainer.restore(path)
        train(trainer, 1)
    steps = {file.name: step_in(file) for file in path.parent.iterdir()}
    assert steps == {"run.safetensors": 2, "run.1.safetensors": 5}


def test_autosave_refuses_a_bad_place_at_once_and_later_only_warns(tmp_path):
    trainer, folder = make(), tmp_path / "later"
    for place in (folder / "run", tmp_path):
        with pytest.raises(OSError, match="cannot write"):
            trainer.autosave(place)
    folder.mkdir()
    trainer.autosave(folder / "run")
    folder.rmdir()
    with pytest.warns(UserWarning, match="autosave failed"):
        assert train(trainer, 2).step == 2


# ---- Out, and in


def outputs(model, module):
    x = np.random.default_rng(0).normal(size=(4, 1, 28, 28)).astype(np.float32)
    with torch.no_grad():
        return model.eval().forward(x), module.eval()(torch.tensor(x)).numpy()


def in_pytorch():
    layers = (torch.nn.Conv2d(1, 2, 5, 6), torch.nn.BatchNorm2d(2), torch.nn.ReLU())
    return torch.nn.Sequential(
        *layers, torch.nn.Dropout(), torch.nn.Flatten(), torch.nn.Linear(32, 10)
    )


def test_weights_go_to_pytorch(path):
    model, module = train(make(), 3).model, in_pytorch()
    dk.save_weights(model, path)
    module.load_state_dict(safetensors.torch.load_file(path))
    assert module[1].num_batches_tracked == 3
    np.testing.assert_allclose(*outputs(model, module), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_weights_come_from_pytorch(dtype, path):
    model, module = small(), in_pytorch()
    module(torch.randn(8, 1, 28, 28))  # moves the running statistics
    safetensors.torch.save_file(module.to(dtype).state_dict(), path)
    dk.load_weights(model, path)
    np.testing.assert_allclose(*outputs(model, module.float()), atol=1e-5)


def test_weights_come_from_a_checkpoint_but_not_from_a_stranger():
    model, trainer = small(), make()
    dk.load_weights(model, FIXTURE)
    trainer.restore(FIXTURE)
    np.testing.assert_equal(model.state_dict(), trainer.model.state_dict())
    with pytest.raises(ValueError, match="none of the model's names"):
        dk.load_weights(dk.models.lenet(), FIXTURE, strict=False)


def test_the_history_as_csv(tmp_path):
    trainer = unusual()
    trainer.evaluate()
    history = train(trainer, 5).history
    history.events += [Event(2, "=1+1"), Event(2, 'rate → "0,1"')]
    history.to_csv(tmp_path / "run.csv")
    with (tmp_path / "run.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["loss"]) for row in rows[1:]] == history.loss.tolist()
    tests = {int(row["step"]): float(row["test_accuracy"]) for row in rows if row["test_loss"]}
    assert tests == {score.step: score.accuracy for score in history.evaluations}
    assert list(tests) == [0, 4]
    assert rows[2]["events"] == '\'=1+1; rate → "0,1"'
