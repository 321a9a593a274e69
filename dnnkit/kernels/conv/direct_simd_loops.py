"""The loops of direct_simd.py, which Numba compiles.

A *block* is `BLOCK` images, and one value of all of them fills two vectors. A block is first
*packed*: copied, with its padding, into a small array (channels, pixels, BLOCK) that stays in the
cache. There the value that a window reads is at `origins[window] + taps[tap]`. So these two tables
take the place of im2col's matrix, for any stride and dilation.
"""

from dnnkit.kernels.compiled.build import inline, kernel
from dnnkit.kernels.compiled.simd import (
    LANES,
    Floats,
    Ints,
    broadcast,
    fma,
    load,
    registers,
    store,
    total,
)

BLOCK = 2 * LANES
ROWS = 6  # 6 × 2 sums, two inputs and a weight use 15 of a core's 16 vector registers
FILTERS, TAPS = 4, 3  # the weight gradient's tile, which uses all 16
WINDOWS = 64  # so many windows of FILTERS rows of dy stay in the fastest cache


@inline
def clear(packed: Floats, table: Ints) -> None:
    start, step, channels = table[0], table[1], table[2]
    for i in range(start, start + channels * step):
        packed[i] = 0


@inline
def locate(table: Ints, first: int) -> tuple[int, int, int, int, int]:
    """The block that begins at image `first`, before packing: its images, index and strides."""
    batch, first_channel = table[4], table[5]
    image_stride, channel_stride, pixel_stride = table[6], table[7], table[8]
    index = first * image_stride + first_channel * channel_stride
    return min(BLOCK, batch - first), index, image_stride, channel_stride, pixel_stride


@inline
def copy(images: Floats, packed: Floats, table: Ints, first: int, unpack: bool) -> None:
    """Pack or unpack a block. direct_simd.py makes the `table`."""
    start, step, channels, pixels = table[0], table[1], table[2], table[3]
    count, index, image_stride, channel_stride, pixel_stride = locate(table, first)
    if count < BLOCK and not unpack:
        clear(packed, table)
    for c in range(channels):
        for i in range(pixels):
            at = index + c * channel_stride + i * pixel_stride
            place = start + c * step + table[9 + i]
            if count == BLOCK and image_stride == 1:
                for half in (0, LANES):
                    if unpack:
                        store(images, at + half, load(packed, place + half))
                    else:
                        store(packed, place + half, load(images, at + half))
            elif unpack:
                for n in range(count):
                    images[at + n * image_stride] = packed[place + n]
            else:
                for n in range(count):
                    packed[place + n] = images[at + n * image_stride]


@kernel
def product(
    a: Floats, w: Floats, b: Floats, packed: Floats,
    w_start: int, rows: int, inner: int, writes_once: int, windows: int,
    a_table: Ints, a_origins: Ints, a_taps: Ints, b_table: Ints, b_origins: Ints, b_taps: Ints,
    start: int, stop: int,
) -> None:  # fmt: skip
    """For each window, add w · (its values in a) to its values in b. `w` is (rows, inner).

    Forward has a = x and b = y. Backward-data has a = dy and b = dx, with w transposed.
    Only forward `writes_once`: the windows of dx overlap.
    """
    sums = registers(2 * ROWS)
    clear(packed, a_table)
    for first in range(start * BLOCK, stop * BLOCK, BLOCK):
        copy(a, packed, a_table, first, False)
        count, index, image_stride, channel_stride, pixel_stride = locate(b_table, first)
        in_place = writes_once and count == BLOCK and image_stride == 1  # b needs no packing
        if not in_place:
            clear(packed, b_table)
        for window in range(windows):
            for row in range(0, rows, ROWS):
                for i in range(2 * ROWS):
                    sums[i] = broadcast(0)
                for j in range(inner):
                    at = a_origins[window] + a_taps[j]
                    left, right = load(packed, at), load(packed, at + LANES)
                    for i in range(ROWS):
                        weight = broadcast(w[w_start + min(row + i, rows - 1) * inner + j])
                        sums[2 * i] = fma(weight, left, sums[2 * i])
                        sums[2 * i + 1] = fma(weight, right, sums[2 * i + 1])
                for i in range(2 * ROWS):
                    r, half = row + i // 2, i % 2 * LANES
                    if r < rows and in_place:
                        store(b, index + r * channel_stride + window * pixel_stride + half, sums[i])
                    elif r < rows:
                        to = b_origins[window] + b_taps[r] + half
                        store(packed, to, fma(broadcast(1), sums[i], load(packed, to)))
        if not in_place:
            copy(b, packed, b_table, first, True)


@kernel
def weight_gradient(
    x: Floats, dy: Floats, dw: Floats, packed: Floats,
    dw_start: int, filters: int, taps: int, windows: int,
    x_table: Ints, x_origins: Ints, x_taps: Ints, dy_table: Ints, dy_origins: Ints, dy_taps: Ints,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Add to dw, (filters, taps), the products of dy and x in all windows of these blocks."""
    sums, values = registers(FILTERS * TAPS), registers(TAPS)
    clear(packed, x_table)
    for first in range(start * BLOCK, stop * BLOCK, BLOCK):
        copy(x, packed, x_table, first, False)
        copy(dy, packed, dy_table, first, False)
        for begin in range(0, windows, WINDOWS):
            for k in range(0, filters, FILTERS):
                for tap in range(0, taps, TAPS):
                    for i in range(FILTERS * TAPS):
                        sums[i] = broadcast(0)
                    for window in range(begin, min(begin + WINDOWS, windows)):
                        for half in range(2):
                            for j in range(TAPS):
                                at = x_origins[window] + x_taps[tap + j]
                                values[j] = load(packed, at + half * LANES)
                            for i in range(FILTERS):
                                at = dy_origins[window] + dy_taps[k + i]
                                gradient = load(packed, at + half * LANES)
                                for j in range(TAPS):
                                    sums[i * TAPS + j] = fma(
                                        gradient, values[j], sums[i * TAPS + j]
                                    )
                    for i in range(FILTERS * TAPS):
                        if k + i // TAPS < filters and tap + i % TAPS < taps:
                            to = dw_start + (k + i // TAPS) * taps + tap + i % TAPS
                            dw[to] += total(sums[i])
