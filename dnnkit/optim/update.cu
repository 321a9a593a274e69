// The end of a training step, without a word to the host: see update.py for the rules.
//
// A CUDA graph replays the same launches with the same arguments, so whatever changes from step
// to step lives in memory. The ledger's first row holds counters. Each later row is one step's
// record, whose learning rate the host has filled in beforehand.

enum Counter { STEP, SCALE, STREAK, UPDATES, TAKEN, DYNAMIC };
enum Record { RATE, LOSS, ACCURACY, NORM, USED_SCALE, SKIPPED };
enum Verdict { APPLY, LR, FACTOR, CORRECTION_1, CORRECTION_2 };

constexpr int LANES = 4;

DEVICE bool is_finite(double value) { return value - value == 0; }

template <typename P, typename Gradients, typename Shares>
KERNEL sum_squares(Gradients gradients, Shares shares) {
    typename Gradients::Real sum[1] = {};
#pragma unroll 4
    for (int i = thread_index() * LANES; i < Gradients::count; i += Shares::count * P::threads * LANES) {
        const auto g = load<LANES>(gradients(i));
        for (int lane = 0; lane < LANES; ++lane) sum[0] += g[lane] * g[lane];
    }
    block_sums<P::threads>(sum, [&](int, int, auto total) { shares(int(blockIdx.x)) = total; });
}

// One block adds up the loss, the hits and the squares. Then one thread decides.
template <typename P, typename Losses, typename Hits, typename Shares, typename Ledger, typename V>
KERNEL judge(Losses losses, Hits hits, Shares shares, Ledger ledger, V verdict) {
    auto my_part = [](auto terms) {
        double sum = 0;
        for (int i = threadIdx.x; i < terms.count; i += P::threads) sum += terms(i);
        return sum;
    };
    double parts[3] = {my_part(losses) / Losses::count, NOT_A_NUMBER, my_part(shares)};
    if constexpr (Hits::present) parts[1] = my_part(hits) / Hits::count;
    __shared__ double totals[3];
    block_sums<P::threads>(parts, [&](int, int which, double total) { totals[which] = total; });
    __syncthreads();
    if (threadIdx.x != 0) return;

    double *counters = ledger.data, *record = &ledger(1 + int(counters[TAKEN]), 0);
    const double scale = counters[SCALE], loss = totals[0], norm = sqrt(totals[2]) / scale;
    const bool overflowed = !is_finite(norm);
    const bool forgiven = counters[DYNAMIC] ? scale > P::smallest_scale : P::float16;
    verdict(APPLY) = is_finite(loss) && !overflowed;
    if (!is_finite(loss) || (overflowed && !forgiven)) return;  // halt

    if (!overflowed) {
        const double t = ++counters[UPDATES], clipping = P::max_norm / (norm + 1e-6);
        verdict(LR) = record[RATE];
        verdict(FACTOR) = (P::max_norm > 0 && clipping < 1 ? clipping : 1) / scale;
        if constexpr (P::beta1 > 0 || P::beta2 > 0) {
            verdict(CORRECTION_1) = 1 - pow(P::beta1, t), verdict(CORRECTION_2) = 1 - pow(P::beta2, t);
        } else {
            verdict(CORRECTION_1) = verdict(CORRECTION_2) = 1;
        }
    }
    record[LOSS] = loss, record[ACCURACY] = totals[1], record[NORM] = norm;
    record[USED_SCALE] = scale, record[SKIPPED] = overflowed;
    counters[STREAK] = overflowed ? 0 : counters[STREAK] + 1;
    if (counters[DYNAMIC] && (overflowed || counters[STREAK] >= P::growth_interval)) {
        counters[SCALE] *= overflowed ? 0.5 : 2, counters[STREAK] = 0;
    }
    ++counters[STEP], ++counters[TAKEN];
}

// Running statistics: after a sound step keep a copy, and after any other go back to the copy.
template <typename P, typename V, typename Statistics>
KERNEL guard(V verdict, Statistics live, Statistics backup) {
    const int i = thread_index();
    if (i >= Statistics::count) return;
    if (verdict(APPLY)) {
        backup(i) = live(i);
    } else {
        live(i) = backup(i);
    }
}

template <typename P, typename V, typename Run>
KERNEL sgd(V verdict, Run weights, Run gradients, Run velocities) {
    using Real = typename Run::Real;
    constexpr Real MOMENTUM = P::momentum, DECAY = P::decay;
    const int i = thread_index() * LANES;
    if (i >= Run::count || !verdict(APPLY)) return;

    const auto w = load<LANES>(weights(i)), raw = load<LANES>(gradients(i));
    auto velocity = load<LANES>(velocities(i));
    store<LANES>(weights(i), [&](int lane) {
        const Real g = raw[lane] * verdict(FACTOR) + DECAY * w[lane];
        const Real v = velocity.lanes[lane] = MOMENTUM * velocity[lane] + g;
        return w[lane] - verdict(LR) * (P::nesterov ? g + MOMENTUM * v : v);
    });
    store<LANES>(velocities(i), [&](int lane) { return velocity[lane]; });
}

template <typename P, typename V, typename Run>
KERNEL adam(V verdict, Run weights, Run gradients, Run means, Run squares) {
    using Real = typename Run::Real;
    constexpr Real DECAY = P::decay, NEW_1 = 1 - P::beta1, NEW_2 = 1 - P::beta2, EPS = P::eps;
    const int i = thread_index() * LANES;
    if (i >= Run::count || !verdict(APPLY)) return;

    const auto w = load<LANES>(weights(i)), raw = load<LANES>(gradients(i));
    auto mean = load<LANES>(means(i)), square = load<LANES>(squares(i));
    store<LANES>(weights(i), [&](int lane) {
        const Real g = raw[lane] * verdict(FACTOR) + (P::decoupled ? 0 : DECAY * w[lane]);
        const Real m = mean.lanes[lane] += NEW_1 * (g - mean[lane]);
        const Real s = square.lanes[lane] += NEW_2 * (g * g - square[lane]);
        const Real decayed = P::decoupled ? w[lane] * (1 - verdict(LR) * DECAY) : w[lane];
        const Real size = sqrt(s / verdict(CORRECTION_2)) + EPS;
        return size == 0 ? decayed : decayed - verdict(LR) / verdict(CORRECTION_1) * m / size;
    });
    store<LANES>(means(i), [&](int lane) { return mean[lane]; });
    store<LANES>(squares(i), [&](int lane) { return square[lane]; });
}
