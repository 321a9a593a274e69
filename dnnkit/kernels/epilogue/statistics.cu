// Batch norm's mean and variance, in one pass over the batch.
//
// One pass means variance = E[x²] − E[x]², which cancels badly when the mean is far from zero.
// Measuring from a sample of the channel itself, its middle pixel, keeps both terms small.

#include "walk.cuh"

template <typename X>
DEVICE const auto& origin(X x, int c) {
    return x(0, c, X::size(2) / 2, X::size(3) / 2);
}

// If max pooling follows, this pass also selects each window's winner, so that the next pass reads only
// the winners. That needs no statistics: the largest x wins if γ is positive, and the smallest if not.
template <typename P, typename X, typename Gamma, typename PartialSums, typename Selected>
KERNEL sum_moments(X x, Gamma gamma, PartialSums partial_sums, Selected selected) {
    using Real = typename X::Real;
    const int c = first_channel<P>(threadIdx.x % P::columns) % X::size(1);
    const auto zero = load<P::lanes>(origin(x, c));
    const auto scale = channels_or<P>(gamma, c, Real(1));
    Real sums[2 * P::lanes] = {};
    auto fetch = [&](int n, int p, int q) { return load_window<P>(x, n, c, p, q); };
    for_each_window<P>(x, fetch, [&](int n, int p, int q, auto window) {
        Real winner[P::lanes];
#pragma unroll
        for (int tap = 0; tap < P::pool_h * P::pool_w; ++tap) {
#pragma unroll
            for (int lane = 0; lane < P::lanes; ++lane) {
                const Real value = window.taps[tap][lane], distance = value - zero[lane];
                const Real sign = (scale[lane] > 0) - (scale[lane] < 0);  // with γ = 0 the first wins
                sums[lane] += distance;
                sums[P::lanes + lane] += distance * distance;
                if (tap == 0 || beats(sign * value, sign * winner[lane])) winner[lane] = value;
            }
        }
        if constexpr (Selected::present) {
            store<P::lanes>(selected(n, c, p, q), [&](int lane) { return winner[lane]; });
        }
    });
    write_partial_sums<P>(sums, partial_sums);
}

// A block of one warp for each channel, so that even a few channels use many multiprocessors.
template <typename P, typename X, typename PartialSums, typename Vector, typename Count>
KERNEL finish_statistics(X x, PartialSums partial_sums, Vector mean, Vector invstd, Vector running_mean,
                         Vector running_var, Count batches) {
    using Real = typename X::Real;
    constexpr Real COUNT = X::count / X::size(1), MOMENTUM = P::momentum;
    const int c = blockIdx.x, lane = threadIdx.x;

    // The time here is mostly the latency of loads, so all of them are started at once.
    const Real zero = origin(x, c), old_mean = running_mean(c), old_var = running_var(c);
    Real first = 0, second = 0;
#pragma unroll
    for (int turn = 0; turn < ceil_div(PartialSums::size(0), WARP); ++turn) {
        const int share = turn * WARP + lane;
        first += share < PartialSums::size(0) ? partial_sums(share, 0, c) : 0;
        second += share < PartialSums::size(0) ? partial_sums(share, 1, c) : 0;
    }
    first = warp_sum(first) / COUNT;
    second = warp_sum(second) / COUNT;
    if (lane != 0) return;

    const Real variance = second < first * first ? 0 : second - first * first;
    mean(c) = zero + first;
    invstd(c) = 1 / sqrt(variance + Real(P::eps));
    running_mean(c) = old_mean + MOMENTUM * (mean(c) - old_mean);
    running_var(c) = old_var + MOMENTUM * (variance * COUNT / (COUNT - 1) - old_var);
    if (c == 0) batches(0) += 1;
}
