// Gather, augment and standardise a batch in one pass: a thread for P::lanes of its numbers.
//
//   images: the first of all the images      table: (all, 6)      affine: (2, C)      x: (N, C, H, W)
//
// Without `affine`, the values stay as they are. The labels are optional too.

enum Column { EXAMPLE, DOWN, RIGHT, MIRRORED, TOP, LEFT };

DEVICE int reflect(int place, int size) { return size - 1 - abs(size - 1 - abs(place)); }

template <typename P, typename Images, typename AllLabels, typename Table, typename Affine, typename Step,
          typename X, typename Labels>
KERNEL gather(Images images, AllLabels all_labels, Table table, Affine affine, Step step, X x, Labels labels) {
    using Real = typename X::Real;
    constexpr int C = X::size(1), H = X::size(2), W = X::size(3);
    const int start = thread_index() * P::lanes, first = unsigned(step(0)) % P::steps * P::batch_size;
    auto row_of = [&](int n) { return &table((first + n) % Table::size(0), 0); };
    if (start >= X::count) return;

    store<P::lanes>(x.data[start], [&](int lane) {
        const auto at = X::locate(start + lane);
        const int* row = row_of(at[0]);
        const int c = at[1], i = at[2], j = at[3];
        const int from_i = P::moves ? reflect(i + row[DOWN], H) : i;
        const int from_j = P::moves ? reflect((row[MIRRORED] ? W - 1 - j : j) + row[RIGHT], W) : j;
        // Indexed by hand, because a data set may have more bytes than an int can count.
        Real pixel = images.data[size_t(row[EXAMPLE]) * (C * H * W) + (c * H + from_i) * W + from_j];
        if constexpr (Affine::present) pixel = pixel * Real(affine(0, c)) + Real(affine(1, c));
        return within(i - row[TOP], P::cutout) && within(j - row[LEFT], P::cutout) ? 0 : pixel;
    });
    if constexpr (Labels::present) {
        if (const int n = thread_index(); n < X::size(0)) labels(n) = all_labels(row_of(n)[EXAMPLE]);
    }
}
