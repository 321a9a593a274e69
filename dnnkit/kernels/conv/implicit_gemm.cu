// Implicit GEMM: im2col's matrix product, without ever storing the columns.
//
// A tensor-core product copies its operands to shared memory piece by piece anyway. So let that
// copy do the unfolding: work out which pixel a place of the im2col matrix would hold, and fetch it
// from the image. With channels last, eight channels of a pixel are one 16-byte piece.

#include "tensor_cores.cuh"

// Copy the piece of the im2col matrix at (position, patch), where `position` counts the pixels of
// the output (n, p, q) and `patch` counts the numbers under a window (r, s, c).
template <typename P, int R, int S, int ROWS, int COLUMNS, typename X>
DEVICE void gather_window(unsigned target, X x, unsigned position, unsigned patch) {
    constexpr int C = X::size(1);
    const int n = position / (ROWS * COLUMNS), p = position / COLUMNS % ROWS, q = position % COLUMNS;
    const int r = patch / (S * C), s = patch / C % S, c = patch % C;
    const int top = p * P::stride_h - P::pad_h, left = q * P::stride_w - P::pad_w;
    const int i = top + r * P::dilation_h, j = left + s * P::dilation_w;

    const bool real = (n < X::size(0)) & (r < R) & (i % P::spread_h == 0) & (j % P::spread_w == 0) &
                      within(i / P::spread_h, X::size(2)) & within(j / P::spread_w, X::size(3));
    copy_piece(target, &x(n, c, i / P::spread_h, j / P::spread_w), real);
}

// Copy the piece at (line, along) of a matrix that really is stored, `width` elements a line.
template <typename M>
DEVICE void gather_stored(unsigned target, M matrix, int width, int line, int along) {
    const bool real = (line < M::count / width) & (along < width);
    copy_piece(target, matrix.data + (line * width + along), real);
}

// Any filter may take any column of the tile. Deal them out so that the four pairs of sums which a
// thread ends up with are eight neighbouring channels, and leave in one 16-byte piece.
DEVICE int filter_in(int column) {
    return column / 32 * 32 + column / 2 % 4 * 8 + column / 8 % 4 * 2 + column % 2;
}

// y (positions × K) = windows (positions × patch) · wᵀ (patch × K). With flipped weights over a dy
// whose pixels lie `spread` apart, this is backward-data too. All three arrays are channels-last.
template <typename P, typename X, typename W, typename Y>
KERNEL convolve(X x, W w, Y y) {
    constexpr int K = Y::size(1), POSITIONS = Y::count / K, PATCH = W::count / W::size(0);
    // Blocks that run together share positions, so the input is read from memory only once.
    constexpr int TILES_ACROSS = ceil_div(K, P::columns);
    const int top = blockIdx.x / TILES_ACROSS * P::rows, left = blockIdx.x % TILES_ACROSS * P::columns;

    multiply<typename X::Element, P, true>(
        ceil_div(PATCH, DEPTH),
        [&](unsigned target, int row, int depth) {
            gather_window<P, W::size(2), W::size(3), Y::size(2), Y::size(3)>(target, x, top + row, depth);
        },
        [&](unsigned target, int column, int depth) {
            gather_stored(target, w, PATCH, left + filter_in(column), depth);
        },
        [&](int row, int column, auto sum_of) {
            const int k = left + filter_in(column);
            if (top + row < POSITIONS && k < K) store<8>(y.data[(top + row) * K + k], sum_of);
        });
}

// dw (K × patch) = dyᵀ (K × positions) · windows (positions × patch). The result is small and the
// sum is long, so blockIdx.y splits the positions into shares, which are added up afterwards.
//
//   shares: (shares, K, R, S, C)
template <typename P, typename X, typename DY, typename Shares>
KERNEL backward_weights(X x, DY dy, Shares shares) {
    constexpr int K = Shares::size(1), R = Shares::size(2), S = Shares::size(3);
    constexpr int PATCH = R * S * Shares::size(4), TILES_ACROSS = ceil_div(PATCH, P::columns);
    constexpr int SLABS = ceil_div(ceil_div(DY::count / K, DEPTH), Shares::size(0));
    const int top = blockIdx.x / TILES_ACROSS * P::rows, left = blockIdx.x % TILES_ACROSS * P::columns;
    const int share = blockIdx.y, first = share * SLABS * DEPTH;

    multiply<typename X::Element, P, false>(
        SLABS,
        [&](unsigned target, int row, int depth) { gather_stored(target, dy, K, first + depth, top + row); },
        [&](unsigned target, int column, int depth) {
            gather_window<P, R, S, DY::size(2), DY::size(3)>(target, x, first + depth, left + column);
        },
        [&](int row, int column, auto sum_of) {
#pragma unroll
            for (int pair = 0; pair < 4; ++pair) {
                const int place = left + column + pair * 8;
                if (top + row >= K || place >= PATCH) continue;
                store<2>(shares.data[(share * K + top + row) * PATCH + place],
                         [&](int lane) { return sum_of(2 * pair + lane); });
            }
        });
}
