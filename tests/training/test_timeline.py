"""Rewinding, forking and changing a run's settings."""

import random

import pytest
from numpy.testing import assert_array_equal

import dnnkit as dk
from dnnkit import nn
from dnnkit.training import Event, Timeline


@pytest.fixture(scope="module")
def digits():
    return dk.datasets.mnist_sample()


def start(digits, device="cpu", **options):
    dk.seed(0)
    layers = [nn.Conv2d(1, 4, 5, stride=3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(256, 10))
    augment = dk.datasets.Augment(crop=2)
    options = {"batch_size": 16, "augment": augment, "deterministic": True} | options
    return Timeline(dk.Trainer(model, digits, device=device, **options))


def train_to(timeline, step):
    while timeline.trainer.step < step:
        timeline.advance(step - timeline.trainer.step)
    return timeline.trainer.model.state_dict()


def assert_same(weights, expected):
    for name, array in expected.items():
        assert_array_equal(weights[name], array)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_an_unchanged_fork_repeats_the_run_with_its_changes(digits, device, precision):
    timeline = start(digits, device, precision=precision)
    trainer = timeline.trainer
    train_to(timeline, 7)
    timeline.change(lr=0.01)
    train_to(timeline, 10)
    timeline.change(optimizer=dk.optim.Adam(), algorithm={"0": "direct"})
    train_to(timeline, 13)
    trainer.optimizer.lr = 0.002  # as another cell would
    expected, history = train_to(timeline, 18), trainer.history.copy()
    texts = ["rate 0.01", "Adam, rate 0.001, 0: direct", "rate 0.002"]
    assert history.events == list(map(Event, (7, 10, 13), texts))

    for step in (15, 10, 0):
        timeline.rewind(step)
        timeline.fork()
        assert trainer.step == step
        assert_same(train_to(timeline, 18), expected)
        assert_array_equal(trainer.history.loss, history.loss)
        assert trainer.history.events == history.events


@pytest.mark.parametrize(
    "change",
    [{"lr": 0.5}, {"optimizer": dk.optim.Adam()}, {"precision": "bfloat16"}, {"loss_scale": 3}],
)
def test_a_fork_shares_the_past_and_keeps_the_old_future(digits, change):
    timeline = start(digits)
    train_to(timeline, 20)
    old = timeline.trainer.history.loss
    timeline.rewind(12)
    timeline.fork(**change)
    train_to(timeline, 20)
    (branch,), new = timeline.branches, timeline.trainer.history
    assert_array_equal(branch.history.loss, old)
    assert_array_equal(new.loss[:10], old[:10])
    assert (new.loss[10:] != old[10:]).any()
    assert (branch.name, timeline.name) == ("run 1", f"run 2: {new.events[0].text}")


def test_a_forked_setting_overrules_later_changes_of_it(digits):
    timeline = start(digits)
    train_to(timeline, 7)
    timeline.change(lr=0.01)
    train_to(timeline, 10)
    timeline.rewind(5)
    timeline.fork(lr=0.2)
    train_to(timeline, 10)
    assert timeline.trainer.history.lr.tolist() == [0.05] * 5 + [0.2] * 5


def test_scrubbing_loses_nothing(digits):
    timeline = start(digits)
    expected = train_to(timeline, 13)
    for step in (0, 10, 5, 13):
        timeline.rewind(step)
        assert (timeline.trainer.step, timeline.steps) == (step, [0, 5, 10, 13])
    assert_same(timeline.trainer.model.state_dict(), expected)
    assert not timeline.branches


def test_a_restart_keeps_the_settings(digits):
    timeline, fresh = start(digits), start(digits)
    train_to(timeline, 6)
    for each in (timeline, fresh):
        each.change(lr=0.01)
    timeline.restart()
    assert_same(train_to(timeline, 6), train_to(fresh, 6))
    assert len(timeline.branches[0].history) == 6


def test_states_and_branches_are_bounded(digits, monkeypatch):
    timeline = start(digits)
    train_to(timeline, 330)
    assert timeline.steps == list(range(0, 330, 20))
    monkeypatch.setattr(
        "dnnkit.training.inspection.timeline._MAX_BYTES", 4 * timeline._first.nbytes
    )
    for _ in range(6):
        timeline.restart()
        train_to(timeline, 40)
    assert timeline.steps == [0, 20, 40] and len(timeline.branches) == 4


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"algorithm": {"0": "winograd2"}}, ValueError, "3×3"),
        ({"algorithm": {"1": "fft"}}, ValueError, "no convolution named '1'"),
        ({"lr": 0.3, "precision": "float8"}, ValueError, "float8"),
        ({"optimizer": "adam"}, TypeError, "optimizer"),
        ({"lr": -1}, ValueError, "lr"),
        ({"momentum": 0.5}, TypeError, "momentum"),
    ],
)
def test_a_refused_change_changes_nothing(digits, change, error, words):
    timeline = start(digits)
    expected = train_to(timeline, 8)
    timeline.rewind(5)
    with pytest.raises(error, match=words):
        timeline.fork(**change)
    assert timeline.steps == [0, 5, 8] and not timeline.branches
    assert_same(train_to(timeline, 8), expected)
    assert timeline.trainer.history.events == []


def test_changes_between_two_steps_make_one_event(digits):
    timeline = start(digits)
    history = timeline.trainer.history
    train_to(timeline, 3)
    for exponent in range(1, 13):
        timeline.change(loss_scale=2**exponent)
    timeline.change(lr=0.3)
    assert history.events == [Event(3, "rate 0.3, loss scale 4096")]
    timeline.change(lr=0.05, loss_scale="auto")
    assert history.events == []


def test_each_run_is_named_by_the_rates_that_it_trained_with(digits):
    timeline = start(digits)
    train_to(timeline, 6)
    for rate in (0.2, 0.001):  # Reset, and then a new rate
        timeline.restart()
        timeline.change(lr=rate)
        train_to(timeline, 6)
    timeline.change(lr=0.01)  # a new rate, and then Reset
    timeline.restart()
    train_to(timeline, 2)
    timeline.change(lr=0.02)
    train_to(timeline, 6)
    names = [branch.name for branch in timeline.branches]
    assert names == ["run 1", "run 2: rate 0.2", "run 3: rate 0.001"]
    assert [set(branch.history.lr) for branch in timeline.branches] == [{0.05}, {0.2}, {0.001}]
    assert timeline.name == "run 4: rate 0.01; rate 0.02 from step 2"


@pytest.mark.parametrize(
    ("go_on", "rate"),
    [
        (lambda timeline: None, 0.05),
        (lambda timeline: timeline.change(loss_scale=2), 0.05),
        (lambda timeline: timeline.fork(lr=0.05), 0.05),  # the rate that step 5 has already
        (lambda timeline: timeline.fork(), 0.9),
    ],
)
def test_only_a_fork_repeats_later_changes_and_it_lists_them(digits, go_on, rate):
    timeline = start(digits)
    train_to(timeline, 7)
    timeline.change(lr=0.9)
    train_to(timeline, 8)
    timeline.rewind(5)
    assert timeline.later_changes == [Event(7, "rate 0.9")]
    go_on(timeline)
    train_to(timeline, 6)
    assert timeline.later_changes == ([Event(7, "rate 0.9")] if rate == 0.9 else [])
    train_to(timeline, 8)
    assert timeline.trainer.history.lr.tolist() == [0.05] * 7 + [rate]


@pytest.mark.parametrize("seed", range(4))
def test_the_events_give_the_rate_of_every_step_after_random_actions(digits, seed):
    timeline, rng = start(digits), random.Random(seed)
    trainer, rates = timeline.trainer, (0.001, 0.01, 0.05)
    actions = [
        lambda: timeline.advance(rng.randint(1, 4)),
        lambda: train_to(timeline, trainer.step + 6),
        lambda: timeline.change(lr=rng.choice(rates)),
        lambda: setattr(trainer, "lr", rng.choice(rates)),
        lambda: timeline.rewind(rng.choice(timeline.steps)),
        lambda: timeline.fork(**rng.choice([{}, {"lr": rng.choice(rates)}])),
        timeline.restart,
    ]
    for action in rng.choices(actions, weights=(3, 3, 3, 1, 3, 2, 1), k=40):
        action()
        for history in (trainer.history, *(branch.history for branch in timeline.branches)):
            changes = {event.step: float(event.text.split()[1]) for event in history.events}
            assert len(changes) == len(history.events)
            rate = 0.05
            for step, used in enumerate(history.lr):
                assert used == (rate := changes.get(step, rate))
