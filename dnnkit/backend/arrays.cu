// Copying and adding whole arrays. Threads follow the target's order in memory, so that the
// writes of a warp fall side by side whatever the source's strides are.

template <typename P, typename Target, typename Source>
KERNEL assign(Target target, Source source) {
    const int i = thread_index();
    if (i >= Target::count) return;
    auto& element = target.beside(target, i);
    const typename Source::Real value = source.beside(target, i);
    if constexpr (P::accumulate) {
        element = element + value;
    } else {
        element = value;
    }
}

template <typename P, typename Total, typename A, typename B>
KERNEL add(Total total, A a, B b) {
    const int i = thread_index() * P::lanes;
    if (i >= Total::count) return;
    const auto left = load<P::lanes>(a(i)), right = load<P::lanes>(b(i));
    store<P::lanes>(total(i), [&](int lane) { return left[lane] + right[lane]; });
}
