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
// A block works on a warp's width of neighbouring results, and its warps share each one's sum.
template <typename P, typename DY, typename X, typename W, typename Y, typename DX, typename DW, typename DB>
KERNEL backward(DY dy, X x, W w, Y y, DX dx, DW dw, DB db) {
    using Real = typename X::Real;
    constexpr int N = X::size(0), IN = X::size(1), OUT = W::size(0);

    auto gradient = [&](int n, int out) -> Real {
        const Real value = dy(n, out);
        if constexpr (Y::present) return value * (y(n, out) > 0);  // through the ReLU
        return value;
    };
    // result(row, column) = the sum of term(row, column, i) for i below `terms`.
    int block = blockIdx.x;
    auto fill = [&](auto result, int width, int terms, auto term) {
        const int first = block * WARP, element = smaller(first + threadIdx.x % WARP, result.count - 1);
        block -= ceil_div(result.count, WARP);
        if (!within(first, result.count)) return;
        Real sum[1] = {};
#pragma unroll 16
        for (int turn = 0; turn < ceil_div(terms, P::threads / WARP); ++turn) {
            const int i = turn * (P::threads / WARP) + threadIdx.x / WARP;
            sum[0] += term(element / width, element % width, smaller(i, terms - 1)) * (i < terms);
        }
        block_sums<P::threads, WARP>(sum, [&](int lane, int, Real total) {
            if (first + lane < result.count) result.data[first + lane] = total;
        });
    };

    if constexpr (DX::present) {
        fill(dx, IN, OUT, [&](int n, int in, int out) { return gradient(n, out) * w(out, in); });
    }
    if constexpr (DW::present) {
        fill(dw, IN, N, [&](int out, int in, int n) { return gradient(n, out) * x(n, in); });
    }
    if constexpr (DB::present) fill(db, OUT, N, [&](int, int out, int n) { return gradient(n, out); });
}
