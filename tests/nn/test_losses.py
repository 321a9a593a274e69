"""Losses against PyTorch, at ordinary values and at extreme ones."""

import numpy as np
import pytest
import torch
from oracle import assert_close, exact, placed

from dnnkit import backend, nn
from dnnkit.backend.dtypes import FLOATS

RNG = np.random.default_rng(0)
LOGITS, SHARES, LABELS = 3 * RNG.normal(size=(7, 5)), RNG.random((7, 5)), RNG.integers(5, size=7)


def check(kind, output, target, device="cpu", dtype="float64", **arguments):
    loss, reference = getattr(nn, kind)(**arguments), getattr(torch.nn, kind)(**arguments)
    output = placed(output, nn.Layer().to(device, dtype))
    tensor = torch.tensor(exact(output), requires_grad=True)
    expected = reference(tensor, torch.tensor(target))
    expected.backward()

    value = loss(output, target)
    assert value.dtype == backend.accumulator(output.dtype)
    assert_close(value, expected)
    for _ in range(2):
        assert_close(loss.backward(), tensor.grad)
    np.testing.assert_array_equal(exact(output), exact(tensor))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_losses_match_pytorch(dtype, device):
    check("CrossEntropyLoss", LOGITS, LABELS, device, dtype)
    check("CrossEntropyLoss", LOGITS, LABELS, device, dtype, label_smoothing=0.2)
    check("MSELoss", LOGITS, SHARES, device, dtype)
    check("BCELoss", 0.05 + 0.9 * SHARES[::-1], SHARES, device, dtype)
    check("BCEWithLogitsLoss", LOGITS, SHARES, device, dtype)


@pytest.mark.filterwarnings("error")
def test_extreme_values():
    offsets = 1000 * np.array([[1], [-1], [0], [1], [-1], [0], [1]])
    check("CrossEntropyLoss", LOGITS + offsets, LABELS)
    check("CrossEntropyLoss", LOGITS * 1000, LABELS)
    check("CrossEntropyLoss", [[0, 1, -np.inf]], np.uint8([0]))
    check("BCEWithLogitsLoss", LOGITS + offsets, SHARES)
    check("BCELoss", [[0, 1, 0, 1]], np.float64([[0, 1, 1, 0]]), dtype="float32")


def test_labels_may_be_a_list():
    loss = nn.CrossEntropyLoss()
    assert loss(LOGITS, LABELS.tolist()) == loss(LOGITS, LABELS)


@pytest.mark.parametrize(
    ("loss", "output", "target", "words"),
    [
        (nn.CrossEntropyLoss(), LOGITS[:2], [0, 5], "labels from 0 to 4, but got 0 to 5"),
        (nn.CrossEntropyLoss(), LOGITS[:2], [-1, 2], "but got -1 to 2"),
        (nn.CrossEntropyLoss(), LOGITS, SHARES, "integer labels"),
        (nn.MSELoss(), LOGITS[:, :1], SHARES[:, 0], r"output \(7, 1\) but a target \(7,\)"),
        (nn.BCELoss(), LOGITS, SHARES, "probabilities, as a Sigmoid gives, from 0 to 1"),
    ],
)
def test_what_does_not_fit_is_refused(loss, output, target, words):
    with pytest.raises(ValueError, match=f"{type(loss).__name__}.*{words}"):
        loss(output, target)


@pytest.mark.parametrize(
    "kind", [nn.CrossEntropyLoss, nn.MSELoss, nn.BCELoss, nn.BCEWithLogitsLoss]
)
def test_backward_needs_a_forward(kind):
    with pytest.raises(RuntimeError, match="backward was called before forward"):
        kind().backward()
