// A small linear layer, with its bias and ReLU, in one launch each way.
//
//   x, dx: (N, IN)      w, dw: (OUT, IN)      y, dy: (N, OUT)

// P::helpers neighbouring threads share each sum, reading neighbouring elements of x and w.
template <typename P, typename X, typename W, typename Bias, typename Y>
KERNEL forward(X x, W w, Bias bias, Y y) {
    const int element = thread_index() / P::helpers, helper = thread_index() % P::helpers;
    const int n = element / Y::size(1), out = element % Y::size(1);

    typename X::Real sum = 0;
    if (element < Y::count) {
#pragma unroll 16
        for (int in = helper; in < X::size(1); in += P::helpers) sum += x(n, in) * w(out, in);
    }
    for (int distance = P::helpers / 2; distance > 0; distance /= 2) {
        sum += __shfl_xor_sync(~0u, sum, distance);
    }
    if constexpr (Bias::present) sum += bias(out);
    if (element < Y::count && helper == 0) y(n, out) = P::relu && sum < 0 ? 0 : sum;
}

// The three gradients do not depend on each other, so each takes some of one launch's blocks.
template <typename P, typename DY, typename X, typename W, typename Y, typename DX, typename DW, typename DB>
KERNEL backward(DY dy, X x, W w, Y y, DX dx, DW dw, DB db) {
    using Real = typename X::Real;
    constexpr int N = X::size(0), IN = X::size(1), OUT = W::size(0);

    auto gradient = [&](int n, int out) -> Real {
        const Real value = dy(n, out);
        if constexpr (Y::present) return y(n, out) > 0 ? value : 0;  // through the ReLU
        return value;
    };
    auto sum_over = [](int count, auto term) {
        Real sum = 0;
#pragma unroll 32
        for (int i = 0; i < count; ++i) sum += term(i);
        return sum;
    };

    int element = thread_index();
    if constexpr (DX::present) {
        const int n = element / IN, in = element % IN;
        if (within(element, DX::count)) {
            dx(n, in) = sum_over(OUT, [&](int out) { return gradient(n, out) * w(out, in); });
        }
        element -= ceil_div(DX::count, P::threads) * P::threads;
    }
    if constexpr (DW::present) {
        const int out = element / IN, in = element % IN;
        if (within(element, DW::count)) {
            dw(out, in) = sum_over(N, [&](int n) { return gradient(n, out) * x(n, in); });
        }
        element -= ceil_div(DW::count, P::threads) * P::threads;
    }
    if constexpr (DB::present) {
        if (within(element, OUT)) db(element) = sum_over(N, [&](int n) { return gradient(n, element); });
    }
}
