"""The second half of a sum that many blocks have shared."""

from dnnkit.backend import Array, Kernel, blocks_for

_add_up = Kernel(__file__, "shares.cu", "add_up")


def add_up(shares: Array, total: Array) -> None:
    """`total[...] = shares.sum(axis=0)` on the GPU."""
    # Many sums get a thread each. Few sums get many threads each, or the GPU would be idle.
    helpers = 1 if total.size >= 2**16 else 32 if len(shares) > 32 else 8
    threads = 256 if total.size * helpers >= 2**15 else 32  # small blocks spread a small job out
    _add_up(
        blocks_for(total.size * helpers, threads),
        shares[0],
        total,
        threads=threads,
        count=len(shares),
        apart=shares.strides[0] // shares.itemsize,
        helpers=helpers,
    )
