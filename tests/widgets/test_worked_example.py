"""The worked example of the arithmetic explorer, against PyTorch."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

from dnnkit_widgets.explorers.worked_example import WorkedExample


def batch(plane):
    return torch.tensor(plane.copy())[None, None]


@pytest.mark.parametrize("size", [1, 4, 9])
def test_every_setting_agrees_with_pytorch_or_is_refused(size):
    for kernel, stride, padding, dilation in itertools.product(
        (1, 2, 3, 5), (1, 2, 4), (0, 1, 3), (1, 3)
    ):
        window = {"stride": stride, "padding": padding, "dilation": dilation}
        if dilation * (kernel - 1) + 1 > size + 2 * padding:
            with pytest.raises(ValueError, match="the kernel spans"):
                WorkedExample.of(size, kernel, **window)
            continue
        example = WorkedExample.of(size, kernel, **window)
        x, w = batch(example.x), batch(example.w)
        np.testing.assert_array_equal(example.y, functional.conv2d(x, w, **window)[0, 0])
        np.testing.assert_array_equal(example.columns, functional.unfold(x, kernel, **window)[0])
        np.testing.assert_array_equal(example.padded.ravel()[example.reads], example.columns)

        back = example.transposed()
        extra = {"output_padding": example.remainder}
        expected = functional.conv_transpose2d(batch(back.y), w, **window, **extra)[0, 0]
        stamped = functional.fold(torch.tensor(back.columns), size, kernel, **window)[0]
        for result in (back.x, stamped, example.spread().y):
            np.testing.assert_array_equal(result, expected)
