"""The trainer: batches, schedules, precision, failures and memory."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

import dnnkit as dk
from dnnkit import backend, nn
from dnnkit.backend import devices

DIGITS = dk.datasets.mnist_sample()
FEW = dk.datasets.from_arrays(DIGITS.train.images[:125], DIGITS.train.labels[:125])


def make(device="cpu", model=dk.models.lenet, data=FEW, optimizer=None, **settings):
    dk.seed(0)
    settings = {"batch_size": 32, "deterministic": True} | settings
    return dk.Trainer(model(), data, optimizer, device=device, **settings)


def same_weights(a, b):
    return all(map(np.array_equal, a.values(), b.values()))


def with_norm():
    layers = (nn.Conv2d(1, 8, 5, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.1), nn.Flatten())
    return nn.Sequential(*layers, nn.Linear(512, 10))


class Spy(nn.Layer):
    def __init__(self):
        self.seen = []

    def forward(self, x):
        self.seen.append(backend.to_numpy(x).copy())
        return x

    def backward(self, dy):
        return dy


def test_lenet_learns_the_sample(device):
    trainer = make(device, data=DIGITS, batch_size=128, deterministic=False)
    history = trainer.fit(epochs=4, progress=False)
    assert len(history.loss) == 128
    assert [score.step for score in history.evaluations] == [32, 64, 96, 128]
    result = trainer.evaluate()
    assert result.accuracy > 0.92
    for count in (3, 300):
        outputs = trainer.predict(DIGITS.test.images[:count])
        np.testing.assert_allclose(outputs, result.outputs[:count], atol=1e-4)
    labels = torch.tensor(DIGITS.test.labels)
    exact = torch.nn.functional.cross_entropy(torch.tensor(result.outputs), labels)
    assert result.loss == pytest.approx(exact.item(), rel=1e-5)


@pytest.mark.parametrize("rule", ["SGD", "Adam", "AdamW"])
def test_ten_steps_follow_pytorch(rule, device):
    """One batch holds all the images, so their order does not matter."""
    settings = {"lr": 0.01, "weight_decay": 0.1} | ({"momentum": 0.9} if rule == "SGD" else {})
    trainer = make(
        device,
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 10)),
        optimizer=getattr(dk.optim, rule)(**settings, max_grad_norm=2),
        loss=nn.CrossEntropyLoss(label_smoothing=0.1),
        schedule=dk.optim.CosineDecay(10),
        batch_size=1000,
        precision="float64",
    )
    twin = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10)).double()
    twin.load_state_dict({k: torch.tensor(v) for k, v in trainer.model.state_dict().items()})
    optimizer = getattr(torch.optim, rule)(twin.parameters(), **settings)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)
    x = torch.tensor((FEW.train.images / 255 - FEW.mean) / FEW.std)
    losses = []
    for _ in range(10):
        optimizer.zero_grad()
        labels = torch.tensor(FEW.train.labels)
        loss = torch.nn.functional.cross_entropy(twin(x), labels, label_smoothing=0.1)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(twin.parameters(), 2)
        optimizer.step(), schedule.step(), losses.append(loss.item())
    np.testing.assert_allclose(trainer.fit(steps=10, progress=False).loss, losses, rtol=1e-9)


def test_an_epoch_shows_every_image_once(device):
    trainer = make(device, lambda: nn.Sequential(Spy(), nn.Flatten(), nn.Linear(784, 10)))
    seen = trainer.model[0].seen
    seen.clear()
    trainer.fit(epochs=2, evaluate=False, progress=False)
    assert [len(batch) for batch in seen] == [32, 32, 32, len(FEW.train) - 96] * 2
    first, second = (np.concatenate(seen[i : i + 4]) * FEW.std + FEW.mean for i in (0, 4))
    images = [[bytes(np.rint(255 * x).astype(np.uint8)) for x in e] for e in (first, second)]
    assert images[0] != images[1]
    assert sorted(images[0]) == sorted(images[1]) == sorted(map(bytes, FEW.train.images))


def test_augmentation_shifts_mirrors_and_blanks(device):
    image = np.random.default_rng(0).integers(0, 256, (1, 1, 6, 6), np.uint8)
    data = dk.datasets.from_arrays(image.repeat(500, axis=0), np.arange(500) % 2)
    model = nn.Sequential(Spy(), nn.Flatten(), nn.Linear(36, 2))
    augment = dk.datasets.Augment(crop=1, flip=True, cutout=2)
    make(device, lambda: model, data, augment=augment, batch_size=500).fit(steps=1, progress=False)
    padded = np.pad((image[0, 0] / 255 - data.mean) / data.std, 1, mode="reflect")
    crops = [padded[i : i + 6, j : j + 6][:, ::way] for i, j in np.ndindex(3, 3) for way in (1, -1)]
    found = set()
    for (x,) in model[0].seen[-1]:
        assert (x == 0).sum() == 4
        (which,) = [i for i, c in enumerate(crops) if np.allclose(c[x != 0], x[x != 0], atol=1e-5)]
        found.add(which)
    assert len(found) == 18


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_deterministic_runs_repeat_bit_for_bit(precision, device):
    a, b, c = (make(device, with_norm, precision=precision, seed=seed) for seed in (0, 0, 1))
    a.fit(steps=9, progress=False), c.fit(steps=9, progress=False)
    for _ in range(9):
        b.advance(), b.evaluate(), b.release()
    assert same_weights(a.model.state_dict(), b.model.state_dict())
    assert not np.array_equal(a.history.loss, c.history.loss)


def test_a_state_can_be_returned_to(device):
    trainer = make(device, with_norm, optimizer=dk.optim.Adam())
    trainer.fit(steps=2, progress=False)
    state = trainer.state()
    losses, weights = trainer.fit(steps=5, progress=False).loss, trainer.model.state_dict()
    trainer.optimizer, trainer.precision = dk.optim.SGD(0.1), "bfloat16"
    trainer.fit(steps=1, progress=False)
    trainer.load_state(state)
    assert np.array_equal(trainer.fit(steps=5, progress=False).loss, losses)
    assert same_weights(trainer.model.state_dict(), weights)


def test_a_new_rate_needs_no_new_plan_but_a_new_algorithm_does(device):
    trainer = make(device)
    trainer.fit(steps=2, progress=False)
    plan, weights = trainer.plan, trainer.model.state_dict()
    trainer.optimizer.lr = 0
    trainer.fit(steps=3, progress=False)
    assert trainer.plan is plan
    assert same_weights(weights, trainer.model.state_dict())
    trainer.model["conv2"].algorithm = "fft"
    trainer.fit(steps=3, progress=False)
    assert trainer.plan.choices["conv2"]["forward"].algorithm.name == "fft"


def test_a_step_that_is_not_finite_changes_nothing(device):
    trainer = make(device, with_norm)
    trainer.fit(steps=5, progress=False)
    state = trainer.state()
    trainer.model[-1].bias.data[0] = np.inf
    before = trainer.model.state_dict()
    with pytest.raises(FloatingPointError, match="step 6 gave a loss or a gradient"):
        trainer.fit(steps=20, progress=False)
    assert trainer.step == 5
    assert same_weights(before, trainer.model.state_dict())
    trainer.load_state(state)
    assert np.isfinite(trainer.fit(steps=3, progress=False).loss).all()


@pytest.mark.gpu
def test_precompiling_a_step_leaves_no_trace_in_statistics_kept_by_array_code():
    def model():
        layers = (nn.Conv2d(1, 8, 5, 3), nn.BatchNorm2d(8, momentum=None), nn.Flatten())
        return nn.Sequential(*layers, nn.Linear(512, 10))

    trainers = [make(device, model, precision="float64") for device in ("cuda", "cpu")]
    for trainer in trainers:
        trainer.fit(epochs=2, progress=False)  # with a second size, the last batch's
    assert not trainers[0].plan.why_not_captured
    for ours, plain in zip(*(t.model.state_dict().values() for t in trainers), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-9, atol=1e-10, equal_nan=False)


def test_float16_skips_overflowed_steps_and_lowers_its_scale(device):
    trainer = make(device, with_norm, precision="float16")
    trainer._scale.value, before = 2.0**26, trainer.model.state_dict()
    trainer.fit(steps=3, progress=False)
    assert same_weights(before, trainer.model.state_dict())
    history = trainer.fit(steps=27, progress=False)
    assert list(history.loss_scale[:3]) == [2.0**26, 2.0**25, 2.0**24]
    assert trainer.loss_scale == 2.0 ** (26 - history.skipped.sum())
    assert history.loss[-4:].mean() < history.loss[0] / 2


def test_reconstruction_and_one_hot_targets(device):
    trainer = make(device, dk.models.autoencoder, optimizer=dk.optim.Adam(0.003))
    loss = trainer.fit(steps=12, progress=False).loss
    result = trainer.evaluate()
    assert loss[-1] < loss[0] * 0.7
    assert result.loss == pytest.approx(
        ((result.outputs - FEW.test.images / 255) ** 2).mean(), 1e-4
    )
    trainer = make(device, dk.models.mlp, loss=nn.MSELoss())
    assert trainer.fit(steps=30, progress=False).accuracy[-4:].mean() > 0.7


def test_a_students_optimiser_and_loss_are_really_called(device):
    class Still(dk.optim.SGD):
        def update(self, *arguments):
            pass

    class Flat(nn.CrossEntropyLoss):
        def backward(self):
            return 0 * super().backward()

    for own in ({"optimizer": Still(1.0)}, {"loss": Flat()}):
        trainer = make(device, **own)
        before = trainer.model.state_dict()
        trainer.fit(steps=3, progress=False)
        assert same_weights(before, trainer.model.state_dict())
        assert trainer.plan.why_not_captured


def test_the_progress_bar_names_the_device(capsys):
    make().fit()
    assert devices.describe("cpu") in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": dk.models.cifar_net}, r"of shape \(1, 28, 28\), do not fit the model"),
        ({"model": lambda: dk.models.lenet(5)}, "the model has 5 outputs, but .* has label"),
        ({"model": lambda: nn.Conv2d(1, 2, 3)}, "is a Flatten or a Linear missing"),
        ({"model": lambda: dk.models.lenet().freeze()}, "nothing to train"),
        ({"batch_size": 0}, "batch_size must be a whole number"),
        ({"precision": "int8"}, "must be one of float64"),
        ({"loss_scale": -1}, "loss_scale must be"),
        ({"schedule": 0.1}, "schedule must be a function"),
        ({"optimizer": "sgd"}, "optimizer must be something like"),
        ({"data": DIGITS.train}, "data must be something like"),
        ({"augment": dk.datasets.Augment(cutout=40)}, "too large for images of 28×28"),
        (
            {
                "model": lambda: nn.Sequential(dk.models.mlp(), nn.BatchNorm1d(10)),
                "batch_size": len(FEW.train) - 1,
            },
            "leave a batch of one",
        ),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(**settings)


def test_cuda_without_a_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(devices, "why_no_gpu", lambda: "there is none")
    with pytest.raises(RuntimeError, match="not available: there is none"):
        make("cuda")
    assert "on cpu" in repr(make("auto"))


@pytest.mark.gpu
def test_running_out_of_gpu_memory_suggests_a_batch_that_works():
    images = np.random.default_rng(0).integers(0, 256, (5000, 3, 32, 32), np.uint8)
    data = dk.datasets.from_arrays(images, np.arange(5000) % 10)
    trainer = make("cuda", dk.models.resnet9, data, batch_size=4000, precision="float16")
    pool = devices.cupy().get_default_memory_pool()
    pool.set_limit(pool.used_bytes() + 2**30)
    try:
        with pytest.raises(MemoryError, match=r"4000 needs about .* GiB.* free of") as caught:
            trainer.fit(steps=1, progress=False)
        trainer.batch_size = int(str(caught.value).split("batch_size=")[1].split()[0])
        assert len(trainer.fit(steps=3, progress=False)) == 3
    finally:
        pool.set_limit(0)


def test_a_dropped_trainer_is_freed_at_once(device):
    gc.disable()
    try:
        trainer = make(device)
        trainer.fit(progress=False)
        held = [
            weakref.ref(thing)
            for thing in (trainer, trainer.plan, *trainer._cache._compiled.plans.values())
        ]
        del trainer
        assert not any(reference() for reference in held)
    finally:
        gc.enable()


@pytest.mark.gpu
def test_a_dropped_trainer_hands_its_memory_back_to_the_driver():
    trainer = make("cuda", data=DIGITS, batch_size=2000)
    trainer.fit(progress=False)
    pool = devices.cupy().get_default_memory_pool()
    held = pool.total_bytes()
    del trainer
    assert pool.total_bytes() < held - 2**26


def memory_in_use(device):
    gc.collect()
    on_gpu = devices.cupy().get_default_memory_pool().used_bytes() if device == "cuda" else 0
    return tracemalloc.get_traced_memory()[0], on_gpu


@pytest.mark.slow
def test_memory_is_flat_over_many_steps_and_many_trainers(device):
    def brief_run():
        trainer = make(device, with_norm, DIGITS, batch_size=7)
        trainer.fit(steps=5, progress=False)
        return trainer

    tracemalloc.start()
    try:
        trainer = brief_run()
        trainer.fit(progress=False)  # so that the last batch and the test have their plans
        host, gpu = memory_in_use(device)
        trainer.fit(steps=50_000, progress=False)
        host_now, gpu_now = memory_in_use(device)
        assert host_now - trainer.history._rows.nbytes - host < 2**19
        assert gpu_now == gpu
        for _ in range(50):
            trainer = brief_run()
        host_now, gpu_now = memory_in_use(device)
        assert host_now - host < 2**20
        assert gpu_now <= gpu
    finally:
        tracemalloc.stop()
