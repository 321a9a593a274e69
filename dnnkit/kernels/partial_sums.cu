// Blocks cannot wait for each other, so a sum over many blocks takes two launches: each block
// writes a partial sum, and this kernel adds those up. Atomic additions would need one launch,
// but they arrive in a different order every time, and so round differently.

// `first` is the first of P::count partial sums, which lie P::apart elements from each other.
template <typename P, typename Share, typename Total>
KERNEL add_up(Share first, Total total) {
    constexpr int COLUMNS = WARP / P::helpers;  // sums that a warp works on, side by side
    const int lane = threadIdx.x % WARP, helper = lane / COLUMNS;
    const int i = thread_index() / WARP * COLUMNS + lane % COLUMNS;

    typename Share::Real sum = 0;
    if (i < Total::count) {
        const auto* terms = &first.beside(first, i);
#pragma unroll 16
        for (int turn = 0; turn < ceil_div(P::count, P::helpers); ++turn) {
            const int share = turn * P::helpers + helper;
            sum += share < P::count ? terms[share * P::apart] : 0;
        }
    }
    sum = warp_sum<COLUMNS>(sum);
    if (i < Total::count && helper == 0) total.beside(first, i) = sum;
}
