// Direct convolution, first version: one thread for each element of the result.
//
// Each kernel is a formula of problem.py. The thread number gives the indices of the result.
// Every product costs two loads, so the arithmetic units mostly wait for memory.
//
//   x, dx: (N, C, H, W)      w, dw: (K, C / groups, R, S)      y, dy: (N, K, P, Q)

template <typename P, typename X, typename W, typename Y>
KERNEL forward(X x, W w, Y y) {
    if (thread_index() >= Y::count) return;
    const auto at = Y::locate(thread_index());
    const int n = at[0], k = at[1], p = at[2], q = at[3];
    const int first_channel = k / (W::size(0) / P::groups) * W::size(1);

    typename X::Real sum = 0;
    for (int c = 0; c < W::size(1); ++c) {
        for (int r = 0; r < W::size(2); ++r) {
            for (int s = 0; s < W::size(3); ++s) {
                const int i = p * P::stride_h + r * P::dilation_h - P::pad_h;
                const int j = q * P::stride_w + s * P::dilation_w - P::pad_w;
                if (within(i, X::size(2)) && within(j, X::size(3))) {
                    sum += x(n, first_channel + c, i, j) * w(k, c, r, s);
                }
            }
        }
    }
    y(n, k, p, q) = sum;
}

// A thread gathers from every output that used its pixel. If threads scattered instead, several
// would add to the same address.
template <typename P, typename DY, typename W, typename DX>
KERNEL backward_data(DY dy, W w, DX dx) {
    if (thread_index() >= DX::count) return;
    const auto at = DX::locate(thread_index());
    const int n = at[0], c = at[1], i = at[2], j = at[3];
    constexpr int FILTERS = W::size(0) / P::groups;
    const int first_filter = c / W::size(1) * FILTERS;

    typename DY::Real sum = 0;
    for (int k = first_filter; k < first_filter + FILTERS; ++k) {
        for (int r = 0; r < W::size(2); ++r) {
            for (int s = 0; s < W::size(3); ++s) {
                const int top = i + P::pad_h - r * P::dilation_h;
                const int left = j + P::pad_w - s * P::dilation_w;
                if (top % P::stride_h || left % P::stride_w) continue;  // no window starts there
                const int p = top / P::stride_h, q = left / P::stride_w;
                if (within(p, DY::size(2)) && within(q, DY::size(3))) {
                    sum += dy(n, k, p, q) * w(k, c % W::size(1), r, s);
                }
            }
        }
    }
    dx(n, c, i, j) = sum;
}

// There are few weights, each with a long sum. One thread per weight leaves most of the GPU idle.
template <typename P, typename X, typename DY, typename DW>
KERNEL backward_weights(X x, DY dy, DW dw) {
    if (thread_index() >= DW::count) return;
    const auto at = DW::locate(thread_index());
    const int k = at[0], c = at[1], r = at[2], s = at[3];
    const int first_channel = k / (DW::size(0) / P::groups) * DW::size(1);

    typename X::Real sum = 0;
    for (int n = 0; n < DY::size(0); ++n) {
        typename X::Real of_image = 0;  // several short sums round less than one long sum
        for (int p = 0; p < DY::size(2); ++p) {
            for (int q = 0; q < DY::size(3); ++q) {
                const int i = p * P::stride_h + r * P::dilation_h - P::pad_h;
                const int j = q * P::stride_w + s * P::dilation_w - P::pad_w;
                if (within(i, X::size(2)) && within(j, X::size(3))) {
                    of_image += x(n, first_channel + c, i, j) * dy(n, k, p, q);
                }
            }
        }
        sum += of_image;
    }
    dw(k, c, r, s) = sum;
}
