"""A trainer that is copied, interrupted or changed under its feet."""

import copy
import pickle
import signal

import numpy as np
import pytest

import dnnkit as dk
from dnnkit import nn


def noise(count, seed=0):
    images = np.random.default_rng(seed).integers(0, 256, (count, 8, 8), np.uint8)
    return dk.datasets.from_arrays(images, np.arange(count) % 3)


def make(*extra, optimizer=None, data=None):
    dk.seed(0)
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), *extra, fc=nn.Linear(72, 3))
    data = data or noise(40)
    return dk.Trainer(model, data, optimizer, batch_size=8, device="cpu", deterministic=True)


def same_weights(a, b):
    return all(map(np.array_equal, a.model.state_dict().values(), b.model.state_dict().values()))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copy_goes_on_exactly_like_the_original(duplicate):
    trainer = make(optimizer=dk.optim.Adam(0.01))
    trainer.fit(steps=3, progress=False)
    twin = duplicate(trainer)
    for each in (trainer, twin):
        each.fit(steps=3, progress=False)
    assert twin.model is not trainer.model
    assert same_weights(trainer, twin)


@pytest.mark.parametrize(("presses", "steps"), [(1, 2), (2, 1)])
def test_an_interrupt_waits_for_the_update_unless_it_is_repeated(presses, steps):
    class Interrupted(dk.optim.SGD):
        def update(self, w, g, lr, t, *slots):
            super().update(w, g, lr, t, *slots)
            for _ in range(presses * (t == 2 and w.ndim == 4)):
                signal.raise_signal(signal.SIGINT)

    trainer, calm = make(optimizer=Interrupted(0.1)), make(optimizer=dk.optim.SGD(0.1))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            trainer.fit(steps=5, progress=False)
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    calm.fit(steps=2, progress=False)
    assert trainer.step == steps
    assert same_weights(trainer, calm) == (presses == 1)


def test_new_data_takes_the_place_of_the_old():
    trainer, fresh = make(), make(data=noise(80, seed=1))
    trainer.evaluate()
    trainer.data = fresh.data
    for each in (trainer, fresh):
        each.fit(progress=False)
    assert same_weights(trainer, fresh)


def test_a_frozen_model_can_be_tested_but_not_trained():
    trainer = make()
    before = trainer.evaluate().loss
    trainer.model.freeze()
    assert trainer.evaluate().loss == before
    assert not trainer.probe().updates
    with pytest.raises(ValueError, match="nothing to train"):
        trainer.advance()


def test_a_model_frozen_in_mid_run_is_refused_until_it_is_thawed():
    trainer = make()
    trainer.advance()
    trainer.model.freeze()
    for _ in range(2):
        with pytest.raises(ValueError, match="nothing to train"):
            trainer.advance()
    trainer.model.freeze(False)
    assert trainer.advance() == 1 and trainer.step == 2


def test_layers_inside_your_own_get_their_modes_back():
    class Wrapper(nn.Layer):
        def __init__(self):
            self.inner = nn.Dropout().eval()

        def forward(self, x):
            return self.inner(x)

        def backward(self, dy):
            return self.inner.backward(dy)

    layer = Wrapper()
    make(layer).advance()
    assert layer.training
    assert not layer.inner.training


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda t: setattr(t.model, "fc", nn.Linear(72, 2)), "2 outputs, but arrays has 3 classes"),
        (lambda t: setattr(t, "optimizer", None), "optimizer must be something like"),
        (lambda t: setattr(t, "seed", 1.5), "seed must be a whole number"),
        (lambda t: t.load_state("run.safetensors"), "something like trainer.state"),
        (lambda t: t.predict(t.data.test.images[:0]), "at least one image"),
        (lambda t: t.model.summary(1, 1, 8, 8), "must be a tuple of sizes"),
        (lambda t: dk.compile(t.model, 8), "must be a tuple of sizes"),
        (lambda t: dk.find(t.model[0], 8), "must be a tuple of sizes"),
        (lambda t: dk.seed(None), "seed must be a whole number"),
    ],
)
def test_a_slip_in_mid_run_is_named(slip, message):
    def go_on():
        slip(trainer)
        trainer.advance()

    trainer = make()
    trainer.advance()
    with pytest.raises((TypeError, ValueError), match=message):
        go_on()
    assert trainer.step == 1


def test_the_rate_and_the_precision_can_be_set_in_either_place():
    trainer = dk.Trainer(dk.models.mlp(), dk.datasets.mnist_sample(), device="cpu")
    trainer.lr = 0.01
    trainer.model.to(dtype="float16")
    history = trainer.fit(steps=1, progress=False)
    assert (history.lr[0], history.loss_scale[0]) == (0.01, 2**16)


def test_a_state_of_another_batch_size_needs_its_settings():
    data = dk.datasets.mnist_sample()
    a, b = (dk.Trainer(dk.models.mlp(), data, batch_size=n, device="cpu") for n in (8, 16))
    a.advance()
    with pytest.raises(ValueError, match="of batch_size=8, not 16"):
        b.load_state(a.state(), settings=False)
