"""Right kernels give NumPy's results without a fault, and faulty ones get their kind and line."""

import numpy as np
import pytest
from faulty_kernels import FAULTY
from right_kernels import RIGHT

import dnnkit as dk
from dnnkit.backend import to_device, to_numpy
from dnnkit.simulator.machine import loops


@pytest.mark.parametrize("case", RIGHT.values(), ids=RIGHT)
def test_a_right_kernel_gives_numpys_result(case, device):
    args = case.fresh_args(lambda array: to_device(np.array(array), device))
    dk.Kernel(case.source, case.name)(case.grid, case.block, args, shared_mem=case.shared_mem)
    for position, expected in case.expected.items():
        case.assert_close(to_numpy(args[position]), expected)


@pytest.mark.parametrize("case", FAULTY.values(), ids=FAULTY)
def test_a_faulty_kernel_gets_its_kind_line_and_array(case, monkeypatch):
    monkeypatch.setattr(loops, "INTERVAL", loops.INTERVAL / 20)
    kernel = dk.Kernel(case.source, case.name)
    trace = kernel.trace(case.grid, case.block, case.fresh_args(), case.shared_mem)
    first = trace.faults[0]
    assert (first.kind, first.line, first.array) == (case.kind, case.line, case.array)
    assert {fault.kind for fault in trace.faults} == {first.kind}
