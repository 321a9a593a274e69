// Fusion: batch norm or bias, residual, ReLU or GELU, and max pooling in one pass.
//
// Each of these does almost no arithmetic, so its time is the time to read and write its arrays.
// Done together they read once and write once. Backward uses the same idea: it recomputes the
// ReLU's sign and the pool's winner from x, which is cheaper than storing and fetching them.

#include "walk.cuh"

// The activation function, and the gradient of its input z. Only a ReLU may have pooling after it:
// a GELU does not always rise, so it can change which value is largest.
template <typename Real>
DEVICE Real normal_cdf(Real z) { return (1 + erf(z * Real(0.7071067811865476))) / 2; }  // 1 / √2

template <typename P, typename Real>
DEVICE Real activation(Real z) {
    if constexpr (P::gelu) return z * normal_cdf(z);
    return P::relu && z < 0 ? 0 : z;
}

template <typename P, typename Real>
DEVICE Real through_activation(Real z, Real dy) {
    constexpr Real PEAK = 0.3989422804014327;  // of the normal density: 1 / √(2π)
    if constexpr (P::gelu) return dy * (normal_cdf(z) + z * PEAK * exp(-z * z / 2));
    return P::relu && z <= 0 ? 0 : dy;
}

// What a thread knows of its channels, and the forward pass over one window of them.
template <typename P, typename X, typename Residual>
struct Channels {
    using Real = typename X::Real;
    static constexpr int TAPS = P::pool_h * P::pool_w;
    static constexpr bool ADDS_FIRST = Residual::present && !P::adds_last;

    X x;
    Residual residual;
    int c;
    Pack<Real, P::lanes> mean, invstd, scale, beta;

    template <typename Statistic, typename Gamma, typename Beta>
    DEVICE Channels(X x, Residual residual, Statistic means, Statistic invstds, Gamma gammas, Beta betas)
        : x(x), residual(residual), c(first_channel<P>(threadIdx.x % P::columns) % X::size(1)),
          mean(channels_or<P>(means, c, Real(0))), invstd(channels_or<P>(invstds, c, Real(1))),
          scale(channels_or<P>(gammas, c, Real(1))), beta(channels_or<P>(betas, c, Real(0))) {
#pragma unroll
        for (int lane = 0; lane < P::lanes; ++lane) scale.lanes[lane] *= invstd[lane];
    }

    // All that a window reads from memory.
    struct Inputs {
        Window<P, typename X::Element> x, residual;
        Pack<typename X::Element, P::lanes> dy;
    };
    DEVICE Inputs fetch(int n, int p, int q) const {
        Inputs inputs = {load_window<P, P::last_use>(x, n, c, p, q)};
        if constexpr (Residual::present) inputs.residual = load_window<P>(residual, n, c, p, q);
        return inputs;
    }

    // The window's largest value before the ReLU, the tap that has it, and that tap's x.
    struct Best {
        Real value[P::lanes], x[P::lanes];
        int tap[P::lanes];
    };
    DEVICE Best best_of(const Inputs& inputs) const {
        Best best;
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
            const auto values = inputs.x.taps[tap];
#pragma unroll
            for (int lane = 0; lane < P::lanes; ++lane) {
                Real value = (values[lane] - mean[lane]) * scale[lane] + beta[lane];
                if constexpr (ADDS_FIRST) value += inputs.residual.taps[tap][lane];
                if (tap == 0 || beats(value, best.value[lane])) {
                    best.value[lane] = value, best.x[lane] = values[lane], best.tap[lane] = tap;
                }
            }
        }
        return best;
    }
};

template <typename P, typename X, typename Residual, typename Statistic, typename Gamma, typename Beta,
          typename Y>
KERNEL forward(X x, Residual residual, Statistic mean, Statistic invstd, Gamma gamma, Beta beta, Y y) {
    const Channels<P, X, Residual> mine(x, residual, mean, invstd, gamma, beta);
    auto fetch = [&](int n, int p, int q) { return mine.fetch(n, p, q); };
    for_each_window<P>(x, fetch, [&](int n, int p, int q, auto inputs) {
        const auto best = mine.best_of(inputs);
        store<P::lanes>(y(n, mine.c, p, q), [&](int lane) {
            const auto value = activation<P>(best.value[lane]);
            return P::adds_last ? value + inputs.residual.taps[0][lane] : value;
        });
    });
}

// Let g be dy, sent to its window's winner and through the ReLU, and x̂ the normalised x.
// Given `partial_sums`, sum g and g · x̂, which are dβ and dγ. Given `dx`, write it: g alone, or with the
// finished `sums`, batch norm's  scale · (g − mean(g) − x̂ · mean(g · x̂)).
template <typename P, typename X, typename Residual, typename Statistic, typename Gamma, typename Beta,
          typename DY, typename PartialSums, typename Sums, typename DX, typename DResidual,
          typename DGamma, typename DBeta>
KERNEL backward(X x, Residual residual, Statistic mean, Statistic invstd, Gamma gamma, Beta beta,
                DY dy, PartialSums partial_sums, Sums sums, DX dx, DResidual dresidual, DGamma dgamma, DBeta dbeta) {
    using Real = typename X::Real;
    const Channels<P, X, Residual> mine(x, residual, mean, invstd, gamma, beta);

    Real offset[P::lanes] = {}, slope[P::lanes] = {};
    if constexpr (Sums::present) {
        constexpr Real PER_VALUE = Real(X::size(1)) / X::count;
        const auto sum_g = load<P::lanes>(sums(0, mine.c)), sum_gx = load<P::lanes>(sums(1, mine.c));
#pragma unroll
        for (int lane = 0; lane < P::lanes; ++lane) {
            offset[lane] = sum_g[lane] * PER_VALUE;
            slope[lane] = sum_gx[lane] * PER_VALUE * mine.invstd[lane];
            if (blockIdx.x > 0 || threadIdx.x >= P::columns) continue;  // only one thread writes them
            if (first_channel<P>(threadIdx.x) >= X::size(1)) continue;
            if constexpr (DBeta::present) dbeta(mine.c + lane) = sum_g[lane];
            if constexpr (DGamma::present) dgamma(mine.c + lane) = sum_gx[lane];
        }
    }

    Real totals[(Statistic::present ? 2 : 1) * P::lanes] = {};
    auto fetch = [&](int n, int p, int q) {
        auto inputs = mine.fetch(n, p, q);
        inputs.dy = load<P::lanes, P::last_use>(dy(n, mine.c, p, q));
        return inputs;
    };
    for_each_window<P>(x, fetch, [&](int n, int p, int q, auto inputs) {
        const auto best = mine.best_of(inputs);
        Real g[P::lanes];
#pragma unroll
        for (int lane = 0; lane < P::lanes; ++lane) {
            g[lane] = through_activation<P>(best.value[lane], inputs.dy[lane]);
            totals[lane] += g[lane];
            if constexpr (Statistic::present) {
                totals[P::lanes + lane] += g[lane] * (best.x[lane] - mine.mean[lane]) * mine.invstd[lane];
            }
        }
        if constexpr (DX::present) {
#pragma unroll
            for (int tap = 0; tap < P::pool_h * P::pool_w; ++tap) {
                const auto values = inputs.x.taps[tap];
                auto routed = [&](int lane) { return best.tap[lane] == tap ? g[lane] : 0; };
                store<P::lanes>(at_tap<P>(dx, n, mine.c, p, q, tap), [&](int lane) {
                    if constexpr (!Sums::present) return routed(lane);
                    const Real centred = values[lane] - mine.mean[lane];
                    return mine.scale[lane] * (routed(lane) - offset[lane] - centred * slope[lane]);
                });
                if constexpr (DResidual::present) {
                    store<P::lanes>(at_tap<P>(dresidual, n, mine.c, p, q, tap), routed);
                }
            }
        }
    });
    if constexpr (PartialSums::present) write_partial_sums<P>(totals, partial_sums);
}
