// Direct convolution, second version: use each loaded number many times.
//
// A thread keeps a tile of sums in registers, so it uses one pixel for several filters and one
// weight for several pixels. The whole block needs the same weights, so they are in shared memory.

// Computes forward and backward-data. The second is a convolution with flipped weights, over a dy
// whose pixels are `spread` apart. The grid is (tiles of pixels, tiles of filters, groups).
//
//   x: (N, C, H, W)      w: (G, K / G, C / G, R, S)      y: (N, K, P, Q)
template <typename P, typename X, typename W, typename Y>
KERNEL convolve(X x, W w, Y y) {
    using Real = typename X::Real;
    constexpr int K = W::size(1), C = W::size(2), R = W::size(3), S = W::size(4);
    constexpr int FILTERS = P::filters, PIXELS = P::pixels;
    constexpr int BATCH = smaller(C, ceil_div(1024, R * S * FILTERS));  // channels staged at once
    constexpr int TILES = ceil_div(Y::size(3), PIXELS);
    constexpr int SPAN = (PIXELS - 1) * P::stride_w + (S - 1) * P::dilation_w + 1;
    constexpr int KEPT = smaller(SPAN, S * PIXELS);  // less than all only if the span has gaps
    struct alignas(16) Staged {  // a multiple of 16 bytes, because the compiler reads 16 at a time
        Real weights[BATCH][R][S][FILTERS];
    };
    __shared__ Staged staged;
    auto& weights = staged.weights;

    const int group = blockIdx.z, first_filter = blockIdx.y * FILTERS;
    const int first_q = thread_index() % TILES * PIXELS;
    const int p = thread_index() / TILES % Y::size(2), n = thread_index() / TILES / Y::size(2);
    const int left = first_q * P::stride_w - P::pad_w;
    const bool idle = n >= Y::size(0);  // An idle thread must still help to load the weights.

    auto pixel = [&](int c, int i, int j) -> Real {
        if (idle || i % P::spread_h || j % P::spread_w) return 0;
        i /= P::spread_h, j /= P::spread_w;
        if (!within(i, X::size(2)) || !within(j, X::size(3))) return 0;
        return x(n, group * C + c, i, j);
    };

    Real sums[FILTERS][PIXELS] = {};
    for (int first_c = 0; first_c < C; first_c += BATCH) {
        __syncthreads();
        for (int e = threadIdx.x; e < BATCH * R * S * FILTERS; e += P::threads) {
            const int s = e % S, r = e / S % R, c = e / (S * R) % BATCH, f = e / (S * R * BATCH);
            const bool valid = first_filter + f < K && first_c + c < C;
            weights[c][r][s][f] = valid ? Real(w(group, first_filter + f, first_c + c, r, s)) : 0;
        }
        __syncthreads();

        // Two channels at once hide the wait for loads, but a long body is slow to compile.
#pragma unroll(R * S * FILTERS * PIXELS <= 300 ? 2 : 1)
        for (int c = 0; c < smaller(BATCH, C - first_c); ++c) {
#pragma unroll(R <= 5 ? R : 1)
            for (int r = 0; r < R; ++r) {
                const int i = p * P::stride_h + r * P::dilation_h - P::pad_h;
                Real row[KEPT];  // neighbouring windows overlap, so each pixel is loaded only once
#pragma unroll
                for (int j = 0; j < KEPT; ++j) row[j] = pixel(first_c + c, i, left + j);
#pragma unroll
                for (int s = 0; s < S; ++s) {
#pragma unroll
                    for (int t = 0; t < PIXELS; ++t) {
                        const int j = t * P::stride_w + s * P::dilation_w;
                        const Real value = j < KEPT ? row[j] : pixel(first_c + c, i, left + j);
#pragma unroll
                        for (int f = 0; f < FILTERS; ++f) sums[f][t] += value * weights[c][r][s][f];
                    }
                }
            }
        }
    }

#pragma unroll
    for (int f = 0; f < FILTERS; ++f) {
#pragma unroll
        for (int t = 0; t < PIXELS; ++t) {
            if (!idle && first_filter + f < K && first_q + t < Y::size(3)) {
                y(n, group * K + first_filter + f, p, first_q + t) = sums[f][t];
            }
        }
    }
}

// A block sums one channel's taps for a few filters, over a part of the batch's positions.
// The grid is (tiles of filters * channels, parts, groups). Another kernel adds the partial sums.
//
//   x: (N, C, H, W)      dy: (N, K, P, Q)      partials: (parts, G, K / G, C / G, R, S)
template <typename P, typename X, typename DY, typename Partials>
KERNEL backward_weights(X x, DY dy, Partials partials) {
    using Real = typename X::Real;
    constexpr int K = Partials::size(2), C = Partials::size(3);
    constexpr int R = Partials::size(4), S = Partials::size(5);
    constexpr int FILTERS = P::filters, ROWS = DY::size(2), COLUMNS = DY::size(3);
    const int group = blockIdx.z, c = blockIdx.x % C, first_filter = blockIdx.x / C * FILTERS;

    Real sums[FILTERS * R * S] = {};
    for (int position = blockIdx.y * P::threads + threadIdx.x; position < DY::size(0) * ROWS * COLUMNS;
         position += Partials::size(0) * P::threads) {
        const int q = position % COLUMNS, p = position / COLUMNS % ROWS;
        const int n = position / (COLUMNS * ROWS);
        Real gradients[FILTERS];
#pragma unroll
        for (int f = 0; f < FILTERS; ++f) {
            gradients[f] = first_filter + f < K ? Real(dy(n, group * K + first_filter + f, p, q)) : 0;
        }
#pragma unroll
        for (int tap = 0; tap < R * S; ++tap) {
            const int i = p * P::stride_h - P::pad_h + tap / S * P::dilation_h;
            const int j = q * P::stride_w - P::pad_w + tap % S * P::dilation_w;
            const bool inside = within(i, X::size(2)) && within(j, X::size(3));
            const Real value = inside ? Real(x(n, group * C + c, i, j)) : 0;
#pragma unroll
            for (int f = 0; f < FILTERS; ++f) sums[f * R * S + tap] += value * gradients[f];
        }
    }
    block_sums<P::threads>(sums, [&](int, int which, Real sum) {
        const int k = first_filter + which / (R * S);
        if (k < K) partials(int(blockIdx.y), group, k, c, which / S % R, which % S) = sum;
    });
}
