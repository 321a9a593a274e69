// Copying and adding whole arrays. Threads follow the target's order in memory, so that the
// writes of a warp fall side by side whatever the source's strides are.

template <typename P, typename Target, typename Source>
KERNEL assign(Target target, Source source) {
    // A thread asks for several elements before it waits for any: memory is slow to answer.
    const int first = blockIdx.x * P::threads * P::each + threadIdx.x;
    decltype(typename Source::Real() + typename Target::Real()) values[P::each];
#pragma unroll
    for (int turn = 0; turn < P::each; ++turn) {
        const int i = first + turn * P::threads;
        if (i >= Target::count) continue;
        values[turn] = source.beside(target, i);
        if constexpr (P::accumulate) values[turn] += target.beside(target, i);
    }
#pragma unroll
    for (int turn = 0; turn < P::each; ++turn) {
        const int i = first + turn * P::threads;
        if (i < Target::count) target.beside(target, i) = values[turn];
    }
}

template <typename P, typename Total, typename A, typename B>
KERNEL add(Total total, A a, B b) {
    const int i = thread_index() * P::lanes;
    if (i >= Total::count) return;
    const auto left = load<P::lanes>(a(i)), right = load<P::lanes>(b(i));
    store<P::lanes>(total(i), [&](int lane) { return left[lane] + right[lane]; });
}
