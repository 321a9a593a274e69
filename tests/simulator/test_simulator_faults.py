"""What a fault tells, and the finer points of races and endless loops."""

import itertools
import pickle
import random

import numpy as np
import pytest
from faulty_kernels import FAULTY

import dnnkit as dk
from dnnkit.simulator import SourceError
from dnnkit.simulator.machine import loops


def first_fault(name):
    case = FAULTY[name]
    kernel = dk.Kernel(case.source, case.name)
    return kernel.trace(case.grid, case.block, case.fresh_args(), case.shared_mem).faults[0]


def trace(body, grid=1, block=1, size=4096):
    source = f"__global__ void k(int* y) {{ int t = threadIdx.x;\n{body}\n}}"
    y = np.zeros(size, np.int32)
    return dk.Kernel(source, "k").trace(grid, block, (y,)), y


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(loops, "INTERVAL", loops.INTERVAL / 100)


@pytest.mark.parametrize(
    ("name", "block", "thread", "index", "words"),
    [
        ("no_guard", 1, 36, 100, "writes y[100], but y has 100 elements. Check the index"),
        ("left_neighbour", 0, 0, -1, "reads x[-1]"),
        ("row_too_short", 0, 7, 8, "writes s[0][8], but s has 9 × 8 elements"),
        ("bytes_not_elements", 0, 16, 16, "shared_mem=64, which is in bytes"),
        ("vector_misaligned", 0, 1, 1, "must be a multiple of 16 bytes"),
        ("reverse_no_barrier", 0, 0, 63, "thread 63 of block 0 writes it on line 7"),
        ("far_blocks", 156, 64, 0, "no barrier joins them"),
        ("histogram_no_atomic", 0, None, None, "use atomicAdd"),
        ("tile_half_loaded", 0, 0, 63, "reads s[63], which was never set"),
        ("set_in_one_branch", 0, 60, None, "reads v, which was never set"),
        (
            "return_before_barrier",
            1,
            36,
            None,
            "36 of the block's 64 threads wait. It has returned",
        ),
    ],
)
def test_a_fault_names_its_thread_and_element_and_says_what_to_do(
    name, block, thread, index, words
):
    fault = first_fault(name)
    assert words in str(fault)
    assert fault.block == (block, 0, 0)
    if thread is not None:
        assert (fault.thread, fault.index) == ((thread, 0, 0), index)


def test_a_call_raises_all_the_faults_that_a_trace_returns():
    source = "__global__ void k(int* y) {\n y[threadIdx.y + 3] = 1;\n y[0] += threadIdx.y; }"
    kernel, y = dk.Kernel(source, "k"), np.zeros(4, np.int32)
    with pytest.raises(dk.KernelFault, match=r"line 2, out of bounds: thread \(0, 1\)") as caught:
        kernel((1,), (1, 2), (y,))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.kind, error.line) == ("out of bounds", 2)
    assert [(f.kind, f.line) for f in error.faults] == [("out of bounds", 2), ("race", 3)]
    assert error.faults == kernel.trace((1,), (1, 2), (y,)).faults


def test_arguments_that_overlap_are_one_memory():
    source = "__global__ void k(const int* x, int* y) { y[threadIdx.x] = x[threadIdx.x] + 1; }"
    kernel, z = dk.Kernel(source, "k"), np.arange(9, dtype=np.int32)
    kernel(1, 4, (z, z))
    kernel(1, 4, (z, z[4:]))
    assert z.tolist() == [1, 2, 3, 4, 2, 3, 4, 5, 8]
    assert [fault.kind for fault in kernel.trace(1, 4, (z, z[1:])).faults] == ["race"]


@pytest.mark.parametrize("seed", range(4))
def test_races_are_those_that_comparing_every_pair_of_accesses_finds(seed):
    rng, outcomes = random.Random(seed), set()
    texts = {"read": "v = y[{}];", "write": "y[{}] = {} + i;", "atomic": "atomicAdd(y + {}, 1);"}
    for _ in range(40):
        lines, accesses, barriers, warp_barriers = [], [], 0, 0
        pool = rng.choice([range(3), range(30, 35), range(62, 66)])
        for step in range(rng.randint(2, 7)):
            kind = rng.choice(["read", "read", "write", "atomic", "__syncthreads", "__syncwarp"])
            barriers += kind == "__syncthreads"
            warp_barriers += kind.startswith("__")
            if kind not in texts:
                lines.append(f"{kind}();")
                continue
            cell, ids = rng.randrange(2), rng.sample(pool, rng.choice([1, 1, 1, 3]))
            guard = " || ".join(f"i == {i}" for i in ids)
            lines.append(f"if ({guard}) {texts[kind].format(cell, 1000 * (step + 1))}")
            accesses += [(cell, kind, i, barriers, warp_barriers) for i in ids]
        expected = any(
            a[0] == b[0]
            and a[2] != b[2]
            and (a[1] != b[1] or a[1] == "write")
            and not (a[2] // 64 == b[2] // 64 and a[3] != b[3])
            and not (a[2] // 32 == b[2] // 32 and a[4] != b[4])
            for a, b in itertools.combinations(accesses, 2)
        )
        body = "\n".join(["int v, i = blockIdx.x * 64 + t;", *lines])
        assert {f.kind for f in trace(body, 2, 64, 2)[0].faults} == (
            {"race"} if expected else set()
        )
        outcomes.add(expected)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("int s = 0; for (int k = 0; k < 9000; k++) s += 2; *y = s;", 18000),
        ("int s = 0, k = 9000; while (k--) s++; *y = s;", 9000),
        ("int s = 0; for (;;) { bool done = ++s == 9000; if (done) break; } *y = s;", 9000),
        ("y[900] = 1; int k = 0; while (!y[k]) k++; *y = k;", 900),
    ],
)
def test_a_long_loop_that_makes_progress_is_not_endless(body, result, impatient):
    found, y = trace(body)
    assert (found.faults, y[0]) == ([], result)


def test_a_loop_that_would_take_hours_is_refused_and_changes_nothing(impatient):
    kernel = dk.Kernel("__global__ void k(int* y) {\n for (int k = 0; k < 1e9; k++) ++*y; }", "k")
    y = np.zeros(1, np.int32)
    with pytest.raises(ValueError, match="the loop on line 2 needs more work than the simulator's"):
        kernel(1, 1, (y,))
    assert y[0] == 0


def test_a_lock_is_refused_and_not_called_endless(impatient):
    with pytest.raises(SourceError, match="line 2: a loop that waits for another thread"):
        trace("while (atomicCAS(y, 0, 1)) {}\n y[1]++; atomicExch(y, 0);", block=2)


def test_printf_prints_what_c_prints(capsys):
    source = r"""__global__ void k(float f) {
        printf("%u|%-4d|%5.2f|%s|%c|%x|%lld|%g%%\n",
               threadIdx.x, -3, f, "é", 65, -1, 1LL << 40, .5);
    }"""
    dk.Kernel(source, "k")(1, 2, (1.5,))
    line = "|-3  | 1.50|é|A|ffffffff|1099511627776|0.5%\n"
    assert capsys.readouterr().out == f"0{line}1{line}"
    lines = trace('printf("%d\\n", t);', 50, 1000)[0].output.splitlines()
    assert lines[9999:] == ["999", "", "[only the first 10,000 calls of printf are shown]"]
