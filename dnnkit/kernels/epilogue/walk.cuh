// How the threads of these kernels divide a batch (N, C, H, W) among them.
//
// A thread keeps the same P::lanes channels throughout, so that their constants and sums stay in
// its registers, and steps through the pooling windows. A block is P::columns threads wide: many
// with channels last, where neighbours in memory are channels, and otherwise one.

template <typename P>
DEVICE int first_channel(int column) {
    return (blockIdx.y * P::columns + column) * P::lanes;
}

// One pixel of the pooling window (p, q).
template <typename P, typename Images>
DEVICE auto& at_tap(Images images, int n, int c, int p, int q, int tap) {
    return images(n, c, p * P::pool_h + tap / P::pool_w, q * P::pool_w + tap % P::pool_w);
}

// All pixels of a pooling window.
template <typename P, typename T>
struct Window {
    Pack<T, P::lanes> taps[P::pool_h * P::pool_w];
};

template <typename P, bool LAST_USE = false, typename Images>
DEVICE auto load_window(Images images, int n, int c, int p, int q) {
    Window<P, typename Images::Element> window;
#pragma unroll
    for (int tap = 0; tap < P::pool_h * P::pool_w; ++tap) {
        window.taps[tap] = load<P::lanes, LAST_USE>(at_tap<P>(images, n, c, p, q, tap));
    }
    return window;
}

// A vector's values for a thread's channels. One wide load is much faster than one for each lane.
template <typename P, typename Vector, typename Real>
DEVICE Pack<Real, P::lanes> channels_or(Vector vector, int c, Real otherwise) {
    if constexpr (Vector::present) return load<P::lanes>(vector(c));
    Pack<Real, P::lanes> same;
    for (Real& lane : same.lanes) lane = otherwise;
    return same;
}

// Call `visit(n, p, q, fetch(n, p, q))` for each of this thread's windows. A load takes hundreds of
// cycles, so P::unroll windows are fetched before the first is visited. Every second pass goes
// P::backwards, so that it begins with the data that the pass before left in the cache.
template <typename P, typename X, typename Fetch, typename Visit>
DEVICE void for_each_window(X, Fetch fetch, Visit visit) {
    constexpr int N = X::size(0), ROWS = X::size(2) / P::pool_h, COLUMNS = X::size(3) / P::pool_w;
    constexpr int DOWN = P::threads / P::columns;
    constexpr unsigned COUNT = N * ROWS * COLUMNS, APART = P::blocks_down * DOWN;
    auto call = [](auto function, unsigned turn, auto... fetched) {
        const unsigned i = P::backwards ? COUNT - 1 - turn : turn;
        const unsigned n = P::batch_last ? i % N : i / (ROWS * COLUMNS);
        const unsigned pixel = P::batch_last ? i / N : i % (ROWS * COLUMNS);
        return function(n, pixel / COLUMNS, pixel % COLUMNS, fetched...);
    };
    if (first_channel<P>(threadIdx.x % P::columns) >= X::size(1)) return;
#pragma unroll 1
    for (unsigned turn = blockIdx.x * DOWN + threadIdx.x / P::columns; turn < COUNT; turn += P::unroll * APART) {
        decltype(fetch(0, 0, 0)) fetched[P::unroll];
#pragma unroll
        for (int k = 0; k < P::unroll; ++k) fetched[k] = call(fetch, min(turn + k * APART, COUNT - 1));
#pragma unroll
        for (int k = 0; k < P::unroll; ++k) {
            if (turn + k * APART < COUNT) call(visit, turn + k * APART, fetched[k]);
        }
    }
}

// Sum `sums[which * lanes + lane]` over the block, into partial_sums (blocks, which, C).
template <typename P, typename Real, int COUNT, typename PartialSums>
DEVICE void write_partial_sums(const Real (&sums)[COUNT], PartialSums partial_sums) {
    block_sums<P::threads, P::columns>(sums, [&](int column, int i, Real sum) {
        const int c = first_channel<P>(column) + i % P::lanes;
        if (c < PartialSums::size(2)) partial_sums(int(blockIdx.x), i / P::lanes, c) = sum;
    });
}
