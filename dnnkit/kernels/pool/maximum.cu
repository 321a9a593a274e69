// Max pooling with windows that may overlap. A thread owns one pixel of the result, and with
// channels last it takes P::lanes neighbouring channels at once.

template <typename P, typename X, typename Argmax, typename Y>
KERNEL forward(X x, Argmax argmax, Y y) {
    using Real = typename X::Real;
    if (thread_index() * P::lanes >= Y::count) return;
    const auto at = Y::locate(thread_index() * P::lanes);
    const int n = at[0], c = at[1], p = at[2], q = at[3];

    Real best[P::lanes];
    int winner[P::lanes] = {};
#pragma unroll
    for (int lane = 0; lane < P::lanes; ++lane) best[lane] = MINUS_INFINITY;
#pragma unroll(P::rows * P::columns <= 16 ? 16 : 1)
    for (int tap = 0; tap < P::rows * P::columns; ++tap) {
        const int i = p * P::stride_h + tap / P::columns * P::dilation_h - P::pad_h;
        const int j = q * P::stride_w + tap % P::columns * P::dilation_w - P::pad_w;
        if (!within(i, X::size(2)) || !within(j, X::size(3))) continue;
        const auto values = load<P::lanes>(x(n, c, i, j));
#pragma unroll
        for (int lane = 0; lane < P::lanes; ++lane) {
            if (beats(values[lane], best[lane])) best[lane] = values[lane], winner[lane] = tap;
        }
    }
    store<P::lanes>(y(n, c, p, q), [&](int lane) { return best[lane]; });
    store<P::lanes>(argmax(n, c, p, q), [&](int lane) { return winner[lane]; });
}

// A pixel asks each window that covers it whether it won there, so no two threads write one place.
template <typename P, typename DY, typename Argmax, typename DX>
KERNEL backward(DY dy, Argmax argmax, DX dx) {
    if (thread_index() * P::lanes >= DX::count) return;
    const auto at = DX::locate(thread_index() * P::lanes);
    const int n = at[0], c = at[1], i = at[2], j = at[3];

    typename DY::Real sums[P::lanes] = {};
#pragma unroll(P::rows * P::columns <= 16 ? 16 : 1)
    for (int tap = 0; tap < P::rows * P::columns; ++tap) {
        const int top = i + P::pad_h - tap / P::columns * P::dilation_h;
        const int left = j + P::pad_w - tap % P::columns * P::dilation_w;
        const int p = top / P::stride_h, q = left / P::stride_w;
        if (top % P::stride_h || left % P::stride_w) continue;
        if (!within(p, DY::size(2)) || !within(q, DY::size(3))) continue;
        const auto gradients = load<P::lanes>(dy(n, c, p, q));
        const auto winner = load<P::lanes>(argmax(n, c, p, q));
#pragma unroll
        for (int lane = 0; lane < P::lanes; ++lane) {
            if (winner.lanes[lane] == tap) sums[lane] += gradients[lane];
        }
    }
    store<P::lanes>(dx(n, c, i, j), [&](int lane) { return sums[lane]; });
}
