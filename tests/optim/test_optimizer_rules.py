"""Optimisers and schedules against PyTorch's."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from layer_cases import for_many
from oracle import assert_close, placed, twin

import dnnkit as dk
from dnnkit import nn, optim

RULES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.01}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "weight_decay": 0.01, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.02, "betas": (0.5, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("AdamW", {"lr": 0.02}),
]


def small():
    dk.seed(0)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)).to(dtype="float64")


def follow(model, name, arguments, max_grad_norm=None):
    """Ten steps in both libraries must move every weight by the same amount."""
    reference, start = twin(model), model.state_dict()
    ours = getattr(optim, name)(**arguments, max_grad_norm=max_grad_norm)
    theirs = getattr(torch.optim, name)(reference.parameters(), **arguments)
    rng, loss = np.random.default_rng(0), nn.MSELoss()
    for _ in range(10):
        x, target = rng.normal(size=(6, 4)), rng.normal(size=(6, 3))
        loss(model(placed(x, model)), target)
        model.backward(loss.backward())
        gradients = model.gradients()
        ours.step(model)
        np.testing.assert_equal(model.gradients(), gradients)

        theirs.zero_grad()
        torch.nn.functional.mse_loss(reference(torch.tensor(x)), torch.tensor(target)).backward()
        if max_grad_norm:
            torch.nn.utils.clip_grad_norm_(reference.parameters(), max_grad_norm)
        theirs.step()
    for key, value in model.state_dict().items():
        assert_close(value - start[key], reference.state_dict()[key].numpy() - start[key], name=key)


@pytest.mark.parametrize(("name", "arguments"), RULES, ids=str)
def test_ten_steps_match_pytorch(name, arguments, device):
    for max_grad_norm in (None, 0.3, 100):
        follow(small().to(device), name, arguments, max_grad_norm)


@for_many(25)
@given(
    st.sampled_from(["SGD", "Adam", "AdamW"]),
    *[st.floats(0.01, 0.95)] * 3,
    st.sampled_from([0, 0.1]),
    st.booleans(),
)
def test_random_settings_match_pytorch(name, lr, first, second, decay, nesterov):
    own = {"momentum": first, "nesterov": nesterov} if name == "SGD" else {"betas": (first, second)}
    follow(small(), name, {"lr": lr / 10, "weight_decay": decay, **own})


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_frozen_parameters_neither_move_nor_decay_nor_count_in_the_norm(name):
    model = small()
    model[0].freeze().weight.grad.fill(100)
    follow(model, name, {"lr": 0.1, "weight_decay": 0.1}, max_grad_norm=0.3)


def test_an_optimiser_remembers_each_model_apart():
    shared, first, second = optim.SGD(0.1, 0.9), nn.Linear(1, 1, False), nn.Linear(1, 1, False)
    for layer in (first, second):
        nn.init.constant_(layer.weight, 0).grad.fill(1)
    for optimizer, layer in [(shared, first), (shared, first), (shared, second)]:
        optimizer.step(layer)
    assert [first.weight.data.item(), second.weight.data.item()] == pytest.approx([-0.29, -0.1])
    copy.copy(shared).step(second)  # a copy starts afresh
    assert second.weight.data.item() == pytest.approx(-0.2)


def test_a_replaced_layer_of_another_size_starts_afresh():
    model, optimizer = small(), optim.SGD(0.1, 0.9)
    optimizer.step(model)
    model[2] = nn.Linear(5, 7)
    nn.init.constant_(model[2].bias, 0).grad.fill(1)
    optimizer.step(model)
    assert model[2].bias.data == pytest.approx(np.full(7, -0.1))


def test_an_optimiser_of_ones_own():
    class Sign(optim.Optimizer):
        slots = ("total",)

        def update(self, w, g, lr, t, total):
            total += g
            w -= lr * t * np.sign(total)

    layer, optimizer = nn.Linear(1, 1, False), Sign(lr=1)
    nn.init.constant_(layer.weight, 0)
    for gradient in (3, -1):
        layer.weight.grad.fill(gradient)
        optimizer.step(layer)
    assert layer.weight.data.item() == -3


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (optim.StepDecay(3, 0.5), lambda o: torch.optim.lr_scheduler.StepLR(o, 3, 0.5)),
        (optim.StepDecay(4), lambda o: torch.optim.lr_scheduler.StepLR(o, 4)),
        (
            optim.CosineDecay(12, final=0.1),
            lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 12, eta_min=0.1),
        ),
        (
            optim.PiecewiseLinear([0, 5], [0.25, 1]),
            lambda o: torch.optim.lr_scheduler.LinearLR(o, 0.25, 1, total_iters=5),
        ),
    ],
)
def test_schedules_match_pytorch(ours, theirs):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler = theirs(optimizer)
    for epoch in range(13):
        assert [ours(epoch)] == pytest.approx(scheduler.get_last_lr(), rel=1e-12)
        optimizer.step()
        scheduler.step()


def test_schedules_between_epochs_and_past_their_end():
    triangle = optim.PiecewiseLinear([0, 5, 25], [0, 1, 0])
    assert [triangle(epoch) for epoch in (0, 2.5, 5, 15, 25, 99)] == [0, 0.5, 1, 0.5, 0, 0]
    assert optim.CosineDecay(1.5)(0.5) == pytest.approx(0.75)
    assert optim.CosineDecay(2, final=0.1)(3) == pytest.approx(0.1)
    assert optim.StepDecay(2)(1.99) == 1


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: optim.SGD(-0.1), "lr must be a number, at least 0, not -0.1"),
        (lambda: optim.SGD(float("nan")), "lr must be"),
        (lambda: optim.SGD(small().parameters()), "lr must be"),
        (lambda: optim.Adam(small().parameters(), lr=0.1), r"Pass the model to step\(model\)"),
        (lambda: optim.Muon(small().parameters().values(), lr=0.1), "Pass the model to step"),
        (lambda: optim.SGD(0.1, nesterov=True), "needs a momentum"),
        (lambda: optim.SGD(0.1, max_grad_norm=0), "above 0, or None"),
        (lambda: optim.Adam(betas=(0.9, 1)), "below 1"),
        (lambda: optim.Adam(betas=0.9), "two numbers"),
        (lambda: optim.CosineDecay(0), "above 0"),
        (lambda: optim.StepDecay(1, -1), "gamma must be"),
        (lambda: optim.PiecewiseLinear([0, 0], [0, 1]), "rising epochs"),
        (lambda: optim.PiecewiseLinear([0, 1], [0]), "a factor for each"),
    ],
)
def test_bad_settings_are_refused(make, words):
    with pytest.raises(ValueError, match=words):
        make()
