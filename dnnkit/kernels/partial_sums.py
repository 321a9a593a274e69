"""Adds up the partial sums that many blocks have written."""

from dnnkit._util.units import ceil_div
from dnnkit.backend import Array
from dnnkit.backend.cuda.loader import TemplateKernel

_add_up = TemplateKernel(__file__, "partial_sums.cu", "add_up")


def add_up(partial_sums: Array, total: Array) -> None:
    """`total[...] = partial_sums.sum(axis=0)` on the GPU."""
    # Many sums get a thread each. Few sums get many threads each, or the GPU would be idle.
    helpers = 1 if total.size >= 2**16 else 32 if len(partial_sums) > 32 else 8
    threads = 256 if total.size * helpers >= 2**15 else 32  # a small job needs small blocks
    _add_up(
        ceil_div(total.size * helpers, threads),
        partial_sums[0],
        total,
        threads=threads,
        count=len(partial_sums),
        apart=partial_sums.strides[0] // partial_sums.itemsize,
        helpers=helpers,
    )
