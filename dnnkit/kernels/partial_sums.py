"""The second half of a sum that many blocks have shared."""

from dnnkit._util.units import ceil_div
from dnnkit.backend import Array
from dnnkit.backend.cuda.loader import TemplateKernel

_add_up = TemplateKernel(__file__, "partial_sums.cu", "add_up")


def add_up(shares: Array, total: Array) -> None:
    """`total[...] = shares.sum(axis=0)` on the GPU."""
    # Many sums get a thread each. Few sums get many threads each, or the GPU would be idle.
    helpers = 1 if total.size >= 2**16 else 32 if len(shares) > 32 else 8
    threads = 256 if total.size * helpers >= 2**15 else 32  # small blocks spread a small job out
    _add_up(
        ceil_div(total.size * helpers, threads),
        shares[0],
        total,
        threads=threads,
        count=len(shares),
        apart=shares.strides[0] // shares.itemsize,
        helpers=helpers,
    )
