"""Whole training runs, step by step beside PyTorch, from PyTorch's initial weights."""

import numpy as np
import pytest
import torch
from oracle import assert_close, compare, placed, twin
from torch.nn import functional

import dnnkit as dk
from dnnkit import nn, optim

pytestmark = pytest.mark.usefixtures("no_races")

IMAGES = {"lenet": (1, 28, 28), "autoencoder": (1, 28, 28), "resnet9": (3, 32, 32)}
RULES = {"SGD": {"lr": 0.01, "momentum": 0.9, "weight_decay": 5e-4}, "Adam": {"lr": 1e-3}}


def with_pytorchs_weights(name):
    model = getattr(dk.models, name)().to(dtype="float64")
    reference = twin(model)
    torch.manual_seed(0)
    for module in reference.modules():
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()
    model.load_state_dict(reference.state_dict())
    return model, reference


def train_both(name, model, reference, rule, steps):
    """The losses of each library, on a new batch of 8 at every step."""
    ours = getattr(optim, rule)(**RULES[rule])
    theirs = getattr(torch.optim, rule)(reference.parameters(), **RULES[rule])
    reconstructs, rng, losses = name == "autoencoder", np.random.default_rng(0), []
    loss = nn.MSELoss() if reconstructs else nn.CrossEntropyLoss()
    their_loss = functional.mse_loss if reconstructs else functional.cross_entropy
    for _ in range(steps):
        x = rng.normal(size=(8, *IMAGES[name]))
        target = 1 / (1 + np.exp(-x)) if reconstructs else rng.integers(10, size=8)
        value = loss(model(placed(x, model)), target)
        model.backward(loss.backward())
        ours.step(model)

        theirs.zero_grad()
        expected = their_loss(reference(torch.tensor(x)), torch.tensor(target))
        expected.backward()
        theirs.step()
        losses.append((float(value), expected.item()))
    return np.transpose(losses)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("name", IMAGES)
def test_twenty_steps_follow_pytorchs_losses_in_float64(name, rule):
    model, reference = with_pytorchs_weights(name)
    np.testing.assert_allclose(*train_both(name, model, reference, rule, 20), rtol=1e-10)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_lenets_outputs_gradients_and_ten_steps_match_pytorch(dtype, device):
    model, reference = with_pytorchs_weights("lenet")
    model.to(device, dtype)
    compare(model, placed(np.random.default_rng(0).normal(size=(8, 1, 28, 28)), model))
    ours, theirs = train_both("lenet", model, reference, "SGD", 10)
    assert_close(ours.astype(dtype), theirs, name="the losses")
    for name, weights in model.state_dict().items():
        assert_close(weights, reference.state_dict()[name], name=name)
