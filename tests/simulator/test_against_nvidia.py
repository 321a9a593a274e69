"""The simulator beside a real GPU, its profiler and its sanitizer."""

import csv
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from access_patterns import PATTERNS
from faulty_kernels import FAULTY
from right_kernels import RIGHT

import dnnkit as dk
from dnnkit.backend import to_device, to_numpy

pytestmark = pytest.mark.gpu

METRICS = [
    f"l1tex__{counter}_op_{operation}.sum"
    for counter in ("t_sectors_pipe_lsu_mem_global", "data_bank_conflicts_pipe_lsu_mem_shared")
    for operation in ("ld", "st")
]


def on_gpu(array):
    return to_device(array, "cuda")


def simulate(case):
    args = case.fresh_args()
    return dk.Kernel(case.source, case.name).trace(case.grid, case.block, args, case.shared_mem)


def run_under(tool, names, log):
    """Launch the named kernels under a tool, and return all that was printed."""
    if not shutil.which(tool[0]):
        pytest.skip(f"needs {tool[0]}, from the CUDA toolkit")
    command = [*tool, sys.executable, Path(__file__).with_name("launch_on_gpu.py"), *names]
    with log.open("w") as file:
        subprocess.run(command, stdout=file, stderr=subprocess.STDOUT, timeout=150, check=False)
    return log.read_text()


@pytest.mark.parametrize("case", RIGHT.values(), ids=RIGHT)
def test_the_simulator_gives_the_gpus_result(case):
    kernel = dk.Kernel(case.source, case.name)
    real, simulated = case.fresh_args(on_gpu), case.fresh_args(on_gpu)
    kernel(case.grid, case.block, real, shared_mem=case.shared_mem)
    assert kernel.trace(case.grid, case.block, simulated, case.shared_mem).faults == []
    for position in case.expected:
        case.assert_close(to_numpy(simulated[position]), to_numpy(real[position]))


def test_a_source_that_is_not_ascii_runs_in_any_locale():
    program = """
import cupy, dnnkit as dk
source = '__global__ void k(int* x) { *x = 7; printf("\\u00e9\\u7ebf\\\\n"); } // \\u7ebf\\u7a0b'
dk.Kernel(source, "k")((1,), (1,), (x := cupy.zeros(1, "int32"),))
assert x.item() == 7
"""
    ascii_locale = ["env", "LC_ALL=C", "PYTHONCOERCECLOCALE=0", "PYTHONUTF8=0"]
    printed = subprocess.check_output([*ascii_locale, sys.executable, "-c", program])
    assert printed.decode() == "é线\n"


def test_arrays_on_two_devices_are_refused():
    case = RIGHT["saxpy"]
    a, x, y, n = case.args
    with pytest.raises(TypeError, match="all NumPy's or all CuPy's"):
        dk.Kernel(case.source, case.name)(case.grid, case.block, (a, on_gpu(x), y, n))


@pytest.mark.slow
def test_the_stored_counts_are_ncus(tmp_path):
    """To renew ncu_counts.csv, copy the file that this test writes."""
    cases = RIGHT | PATTERNS
    kernels = "|".join({case.name for case in cases.values()})
    ncu = ["ncu", "--csv", "--clock-control", "none", "--metrics", ",".join(METRICS)]
    log = run_under([*ncu, "--kernel-name", f"regex:^({kernels})$"], cases, tmp_path / "ncu.log")
    measured = {name: {} for name in cases}
    for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        count = int(float(row["Metric Value"].replace(",", "")))
        measured[list(cases)[int(row["ID"])]][row["Metric Name"]] = count
    lines = ["kernel,sectors_loaded,sectors_stored,conflicts_in_loads,conflicts_in_stores"]
    lines += [",".join([name, *(str(row[m]) for m in METRICS)]) for name, row in measured.items()]
    (tmp_path / "ncu_counts.csv").write_text("\n".join(lines) + "\n")
    stored = Path(__file__).with_name("ncu_counts.csv").read_text().splitlines()
    assert set(stored) <= set(lines)


@pytest.mark.slow
def test_every_fault_that_compute_sanitizer_reports_is_found(tmp_path):
    """Kernels with an endless loop or a wrong barrier are left out: they could hang the GPU."""
    crashing = [name for name, case in FAULTY.items() if case.kind == "out of bounds"]
    others = [name for name, case in FAULTY.items() if case.kind in ("race", "uninitialised")]
    kinds = {"memcheck": "out of bounds", "racecheck": "race"}
    kinds |= {"initcheck": "uninitialised", "synccheck": "barrier"}
    jobs = [(tool, [*RIGHT, *others]) for tool in kinds] + [("memcheck", [n]) for n in crashing]

    def sanitize(job):
        tool, names = job
        command = ["compute-sanitizer", "--tool", tool, "--show-backtrace", "no"]
        return run_under(command, names, tmp_path / f"{tool}-{names[0]}.log")

    reported = set()
    with ThreadPoolExecutor(12) as pool:
        for (tool, names), log in zip(jobs, pool.map(sanitize, jobs), strict=True):
            assert "SUMMARY" in log
            assert names[0] in crashing or f"finished {names[-1]}" in log
            for function, line in re.findall(r" at (\w+)\(.* in \S+:(\d+)", log):
                reported.add((function if len(names) > 1 else names[0], kinds[tool], int(line)))
    assert len({name for name, _, _ in reported}) >= 20
    found = {
        (name, fault.kind, access.line)
        for name in {name for name, _, _ in reported}
        for fault in simulate((RIGHT | FAULTY)[name]).faults
        for access in (fault, fault.other or fault)
    }
    assert reported <= found
