"""Reads the kernels of faulty_kernels.cu, each with its launch and its expected fault."""

import re
from pathlib import Path

import numpy as np

_, MACROS, *SECTIONS = Path(__file__).with_suffix(".cu").read_text("utf-8").split("\n\n")


class Faulty:
    def __init__(self, section):
        self.source = f"{MACROS}\n{section}"
        self.name = re.search(r"__global__ void (\w+)", section)[1]
        grid, block, shared_mem, *_ = *map(int, re.findall(r"\d+", section.split("\n")[0])), 0
        self.grid, self.block, self.shared_mem = (grid,), (block,), shared_mem
        found = re.search(r"  // ([a-z ]+?)(?:: (\w+))?$", self.source, re.MULTILINE)
        self.kind, self.array = found.groups()
        self.line = self.source.count("\n", 0, found.start()) + 1

    def fresh_args(self, convert=np.array):
        rng = np.random.default_rng(0)
        x, k = rng.random(100, np.float32), rng.integers(0, 10, 100, np.int32)
        return convert(x), convert(np.zeros(100, np.float32)), convert(k), np.int32(100)


FAULTY = {case.name: case for case in map(Faulty, SECTIONS)}
