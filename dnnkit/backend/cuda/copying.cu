// Copying between any two layouts and formats.
//
// Unlike every other kernel, this one gets its shapes as arguments. A race copies between
// hundreds of shapes, and compiling for each would take far longer than the race.
//
// `walk` holds the number of elements and whether to add, and then five numbers for each axis,
// from the fastest in the target's memory to the slowest: so a warp's writes are coalesced.

enum Number { COUNT, ACCUMULATE, AXES };
enum OfAxis { SIZE, MULTIPLIER, SHIFT, TARGET_STRIDE, SOURCE_STRIDE, PER_AXIS };

template <typename P, typename Target, typename Source, typename Walk>
KERNEL copy(Target target, Source source, Walk walk) {
    const int first = blockIdx.x * P::threads * P::each + threadIdx.x;
    decltype(typename Source::Real() + typename Target::Real()) values[P::each];
    int places[P::each];

    // A thread starts several loads before it waits for any, to hide the latency of memory.
#pragma unroll
    for (int turn = 0; turn < P::each; ++turn) {
        unsigned rest = smaller(first + turn * P::threads, walk[COUNT] - 1);
        int from = 0, to = 0;
#pragma unroll
        for (int axis = 0; axis < P::rank; ++axis) {
            auto its = [&](OfAxis what) { return walk[AXES + axis * PER_AXIS + what]; };
            // rest / size. A GPU has no divider, so multiply by a reciprocal made on the host.
            const unsigned quotient = (__umulhi(rest, its(MULTIPLIER)) + rest) >> its(SHIFT);
            const int index = axis == P::rank - 1 ? rest : rest - quotient * its(SIZE);
            to += index * its(TARGET_STRIDE), from += index * its(SOURCE_STRIDE), rest = quotient;
        }
        values[turn] = source.data[from], places[turn] = to;
    }
#pragma unroll
    for (int turn = 0; turn < P::each; ++turn) {
        if (first + turn * P::threads >= walk[COUNT]) return;
        auto& element = target.data[places[turn]];
        element = walk[ACCUMULATE] ? element + values[turn] : values[turn];
    }
}
