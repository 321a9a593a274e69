"""The probe sees what the next step will do, and changes nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dnnkit as dk
from dnnkit import nn
from dnnkit.training.inspection import statistics
from dnnkit.training.inspection.incremental_evaluation import IncrementalEvaluation


@pytest.fixture(scope="module")
def digits():
    return dk.datasets.mnist_sample()


def branching(activation=nn.ReLU):
    return nn.Sequential(
        conv=nn.Conv2d(1, 4, 3, stride=2),
        norm=nn.BatchNorm2d(4),
        act=activation(),
        block=nn.Residual(nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.Tanh())),
        flatten=nn.Flatten(),
        drop=nn.Dropout(0.2),
        fc=nn.Linear(4 * 13 * 13, 10),
    )


def trainer_for(digits, device="cpu", model=branching, optimizer=None, **options):
    dk.seed(0)
    options = {"batch_size": 32, "deterministic": True} | options
    return dk.Trainer(model(), digits, optimizer, device=device, **options)


@pytest.mark.parametrize("optimizer", [dk.optim.SGD, dk.optim.Adam])
def test_a_snapshot_foretells_the_next_step_and_outlasts_it(digits, device, optimizer):
    rule, augment = optimizer(lr=0.01, max_grad_norm=0.5), dk.datasets.Augment(crop=2)
    trainer = trainer_for(digits, device, optimizer=rule, augment=augment, loss_scale=8)
    trainer.fit(steps=3, progress=False)
    before, snapshot = trainer.model.state_dict(), trainer.probe()
    trainer.fit(steps=1, progress=False)
    after, gradients = trainer.model.state_dict(), trainer.model.gradients()
    trainer.probe()

    assert snapshot.step == 3 and snapshot.loss == pytest.approx(trainer.history.loss[3], 1e-4)
    for name, gradient in gradients.items():
        assert_array_equal(snapshot.weights[name], before[name])
        assert_allclose(snapshot.weight_gradients[name], gradient, rtol=1e-3, atol=1e-5)
    assert list(snapshot.updates) == ["conv.weight", "block.body.0.weight", "fc.weight"]
    for name, ratio in snapshot.updates.items():
        moved = np.linalg.norm(after[name] - before[name]) / np.linalg.norm(before[name])
        assert ratio == pytest.approx(moved, rel=1e-2)
    assert snapshot.choices["conv"].keys() == {"forward", "backward_weights"}


def test_activations_gradients_and_saliency_match_pytorch(digits):
    torch = pytest.importorskip("torch")
    trainer = trainer_for(digits, model=dk.models.mlp, precision="float64", loss_scale=4)
    snapshot = trainer.probe(examples=8, image=5)
    pixels = (digits.test.images[5] / 255 - digits.mean) / digits.std
    assert_allclose(snapshot.activations["input"][0], pixels, atol=1e-6)
    assert snapshot.labels[0] == digits.test.labels[5]

    weights = {name: torch.tensor(array) for name, array in trainer.model.state_dict().items()}
    arrays = {"input": (x := torch.tensor(snapshot.activations["input"], requires_grad=True))}
    x = x.flatten(1)
    for depth in (1, 2, 3):
        x = arrays[f"fc{depth}"] = x @ weights[f"fc{depth}.weight"].T + weights[f"fc{depth}.bias"]
        x.retain_grad()
        x = x.relu() if depth < 3 else x
    total = torch.nn.functional.cross_entropy(x, torch.tensor(snapshot.labels), reduction="sum")
    (total / 32).backward()  # each of the 8 examples counts as one of the batch's 32
    for name, array in arrays.items():
        assert_allclose(snapshot.activations[name], array.detach(), atol=1e-12)
        assert_allclose(snapshot.gradients[name], 4 * array.grad, atol=1e-12)
    assert snapshot.flow["fc2"] == pytest.approx(arrays["fc2"].grad.norm().item())
    assert_allclose(snapshot.saliency, arrays["input"].grad[0, 0].abs(), atol=1e-12)


class InPlaceReLU(nn.Layer):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def forward(self, x):
        self.mask = (x > 0) * float(self.rng.uniform(0.9, 1))
        self.mask = self.mask.astype(x.dtype)
        x *= self.mask
        return x

    def backward(self, dy):
        return dy * self.mask


@pytest.mark.parametrize("activation", [nn.ReLU, InPlaceReLU])
def test_probing_changes_nothing(digits, device, activation):
    watched, alone = (trainer_for(digits, device, lambda: branching(activation)) for _ in range(2))
    for step in range(4):
        snapshot = watched.probe(examples=8, image=step)
        watched.fit(steps=1, progress=False)
    alone.fit(steps=4, progress=False)
    for name, array in alone.model.state_dict().items():
        assert_array_equal(watched.model.state_dict()[name], array)
    assert snapshot.activations["norm"].min() < 0  # though the next layer wrote over it


def test_a_probe_starts_no_race(digits, monkeypatch):
    monkeypatch.setattr("dnnkit.tuning.choice._choose_by_race", None)
    snapshot = trainer_for(digits, deterministic=False).probe()
    assert snapshot.choices == {} and "block.body.0" in repr(snapshot)


def test_unit_and_batch_norm_statistics_match_numpy(digits, device):
    trainer = trainer_for(digits, device)
    trainer.model["norm"].bias.data = np.array([-50, 0, 0, 0], np.float32)
    trainer.model["block.body.0"].bias.data = np.array([9, -9, 0, 0], np.float32)
    trainer.fit(steps=1, progress=False)
    snapshot = trainer.probe()
    assert snapshot.dead == {"act": 0.25}
    flat = 1 - snapshot.activations["block.body.1"] ** 2 < 0.0494
    assert snapshot.saturated["block.body.1"] == pytest.approx(flat.mean(), abs=1e-3)
    norm, x = snapshot.batch_norms["norm"], snapshot.activations["conv"]
    assert_allclose(norm.mean, x.mean((0, 2, 3)), atol=1e-4)
    assert_allclose(norm.variance, x.var((0, 2, 3)), rtol=1e-3)
    assert_array_equal(norm.running_var, trainer.model.state_dict()["norm.running_var"])


def test_exponents_show_what_float16_has_already_lost(digits, device):
    trainer = trainer_for(digits, device, dk.models.mlp, precision="float16", loss_scale=2**-14)
    snapshot = trainer.probe()
    trainer.precision = "float32"
    exact = trainer.probe().gradients["fc2"]
    lost = np.mean(exact[exact != 0].astype(np.float16) == 0)
    assert 0.1 < lost < 0.9
    assert snapshot.exponents["fc2"].underflow("float16") == pytest.approx(lost, abs=1e-3)
    assert snapshot.exponents["fc2"].underflow("bfloat16") == 0


def test_values_that_are_not_finite_are_counted_apart(device):
    values = dk.backend.to_device(np.array([[1, np.nan, 3], [np.inf, 7e4, 2]], np.float32), device)
    counts, low, high, summary = statistics.histogram(values, 2)
    assert (counts.tolist(), low, high, summary.not_finite) == ([3, 1], 1, 7e4, 2)
    assert summary.std == pytest.approx(np.std([1, 3, 7e4, 2]))
    assert statistics.count_exponents({"": values})[""].overflow("float16") == 0.5


def test_a_growing_curve_condenses_as_a_whole_one_does():
    values, condense = np.random.default_rng(0).random(1000), statistics.Condenser(50)
    for length in (0, 1, 50, 51, 333, 334, 1000):
        steps, mean, low, high = condense(values[:length])
        parts = np.split(values[:length], steps.astype(int))[:-1]
        assert len(parts) <= 50 and sum(map(len, parts)) == length
        for row, reduce in ((mean, np.mean), (low, np.min), (high, np.max)):
            assert_allclose(row, [reduce(part) for part in parts])


def test_the_past_can_be_probed_without_going_back(digits, device):
    trainer = trainer_for(digits, device)
    state, then = trainer.state(), trainer.probe(examples=8).activations["fc"]
    trainer.fit(steps=2, progress=False)
    weights = trainer.model.state_dict()["fc.weight"]
    assert_array_equal(trainer.activations_at(state, 8)["fc"], then)
    assert_array_equal(trainer.model.state_dict()["fc.weight"], weights)


def test_an_exam_agrees_with_the_evaluation(digits, device):
    trainer = trainer_for(digits, device, dk.models.mlp, batch_size=128)
    trainer.fit(steps=5, progress=False)
    evaluation, guesses = IncrementalEvaluation(trainer), trainer.evaluate().predictions
    for _ in range(evaluation.batches):
        evaluation.advance()
    expected = np.zeros((10, 10), int)
    np.add.at(expected, (digits.test.labels, guesses), 1)
    assert_array_equal(evaluation.confusion(10)[1], expected)
    classes, counts = evaluation.confusion(3)
    assert_array_equal(counts, expected[np.ix_(classes, classes)])
    assert (np.diff(evaluation.confidence[evaluation.mistakes()]) <= 0).all()


@pytest.mark.parametrize("options", [{"image": 1000}, {"image": -1}, {"examples": 0}])
def test_a_bad_argument_is_named(digits, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        trainer_for(digits).probe(**options)


def test_small_probes_are_fresh_and_keep_their_own_arrays(device):
    """On a GPU all but the first are replays of one graph."""
    dk.seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 5, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.2)),
        *(nn.Flatten(), nn.Linear(64, 10)),
    )
    trainer = dk.Trainer(model, dk.datasets.mnist_sample(), batch_size=16, device=device)
    snapshots, outputs = [], []
    for _ in range(4):
        snapshots.append(trainer.probe())
        outputs.append(snapshots[-1].activations["6"])
        trainer.advance()
    np.testing.assert_allclose([s.loss for s in snapshots], trainer.history.loss, rtol=1e-4)
    assert all(map(np.array_equal, (s.activations["6"] for s in snapshots), outputs))
