// Implicit GEMM: im2col's matrix product, without ever storing the columns.
//
// A tensor-core product always copies its operands to shared memory first. Here that copy also does
// the work of im2col: it computes which pixel an element of the im2col matrix would hold, and reads
// it from the image. With channels last, eight channels of a pixel are one 16-byte vector.

#include "tensor_cores.cuh"
#include "warpgroups.cuh"

// Copy the vector of the im2col matrix at (position, patch), where `position` counts the pixels of
// the output (n, p, q) and `patch` counts the numbers under a window (r, s, c).
template <typename P, int R, int S, int ROWS, int COLUMNS, typename X>
DEVICE void gather_window(unsigned target, X x, unsigned position, unsigned patch) {
    constexpr int C = X::size(1);
    const int n = position / (ROWS * COLUMNS), p = position / COLUMNS % ROWS, q = position % COLUMNS;
    const int r = patch / (S * C), s = patch / C % S, c = patch % C;
    const int top = p * P::stride_h - P::pad_h, left = q * P::stride_w - P::pad_w;
    const int i = top + r * P::dilation_h, j = left + s * P::dilation_w;

    const bool valid = (n < X::size(0)) & (r < R) & (i % P::spread_h == 0) & (j % P::spread_w == 0) &
                      within(i / P::spread_h, X::size(2)) & within(j / P::spread_w, X::size(3));
    copy_vector<P::rereads>(target, &x(n, c, i / P::spread_h, j / P::spread_w), valid);
}

// Copy the vector at (line, along) of an ordinary matrix with `width` elements in each line.
template <bool AGAIN, typename M>
DEVICE void gather_stored(unsigned target, M matrix, int width, int line, int along) {
    const bool valid = (line < M::count / width) & (along < width);
    copy_vector<AGAIN>(target, matrix.data + (line * width + along), valid);
}

// The filter for a column of the tile. Any order is correct. In this one, a thread's four pairs of
// sums are eight adjacent channels, so it can store them as one 16-byte vector.
DEVICE int filter_in(int column) {
    return column / 32 * 32 + column / 2 % 4 * 8 + column / 8 % 4 * 2 + column % 2;
}

// y (positions, K) = windows (positions, patch) @ w^T (patch, K). With flipped weights, over a dy
// whose pixels are `spread` apart, this is also backward-data. All three arrays are channels-last.
template <typename P, typename X, typename W, typename Y>
KERNEL convolve(X x, W w, Y y) {
    constexpr int K = Y::size(1), POSITIONS = Y::count / K, PATCH = W::count / W::size(0);
    // Blocks that run together read the same positions, so the input is read from memory only once.
    constexpr int TILES_ACROSS = ceil_div(K, P::columns);
    const int top = blockIdx.x / TILES_ACROSS * P::rows, left = blockIdx.x % TILES_ACROSS * P::columns;

    multiply<typename X::Element, P, true>(
        ceil_div(PATCH, DEPTH),
        [&](unsigned target, int row, int depth) {
            gather_window<P, W::size(2), W::size(3), Y::size(2), Y::size(3)>(
                target, x, top + row, depth);
        },
        [&](unsigned target, int column, int depth) {
            gather_stored<P::rereads>(target, w, PATCH, left + filter_in(column), depth);
        },
        [&](int row, int column, auto sum_of) {
            const int k = left + filter_in(column);
            if (top + row < POSITIONS && k < K) store<8>(y.data[(top + row) * K + k], sum_of);
        });
}

// dw (K, patch) = dy^T (K, positions) @ windows (positions, patch). The result is small and the sum
// is long, so blockIdx.y splits the positions into parts (split-K). Another kernel adds the sums.
//
//   partials: (parts, K, R, S, C)
template <typename P, typename X, typename DY, typename Partials>
KERNEL backward_weights(X x, DY dy, Partials partials) {
    constexpr int K = Partials::size(1), R = Partials::size(2), S = Partials::size(3);
    constexpr int PATCH = R * S * Partials::size(4), TILES_ACROSS = ceil_div(PATCH, P::columns);
    constexpr int K_TILES = ceil_div(ceil_div(DY::count / K, DEPTH), Partials::size(0));
    const int top = blockIdx.x / TILES_ACROSS * P::rows, left = blockIdx.x % TILES_ACROSS * P::columns;
    const int part = blockIdx.y, first = part * K_TILES * DEPTH;

    multiply<typename X::Element, P, false>(
        K_TILES,
        [&](unsigned target, int row, int depth) {
            gather_stored<false>(target, dy, K, first + depth, top + row);
        },
        [&](unsigned target, int column, int depth) {
            gather_window<P, R, S, DY::size(2), DY::size(3)>(target, x, first + depth, left + column);
        },
        [&](int row, int column, auto sum_of) {
#pragma unroll
            for (int pair = 0; pair < 4; ++pair) {
                const int place = left + column + pair * 8;
                if (top + row >= K || place >= PATCH) continue;
                store<2>(partials.data[(part * K + top + row) * PATCH + place],
                         [&](int lane) { return sum_of(2 * pair + lane); });
            }
        });
}

// The kernels above need whole vectors of channels. This one copies other arrays, and adds zeros.
template <typename P, typename Source, typename Stage>
KERNEL pad(Source source, Stage stage) {
    const int start = thread_index() * 8;
    if (start >= Stage::count) return;
    const auto at = Stage::locate(start);
    store<8>(stage.data[start], [&](int lane) {
        const bool inside = at[0] < Source::size(0) && at[1] + lane < Source::size(1);
        return inside ? float(source(at[0], at[1] + lane, at[2], at[3])) : 0;
    });
}
