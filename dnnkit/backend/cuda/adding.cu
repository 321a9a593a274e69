// The sum of two arrays with the same layout, with vectorised loads.

template <typename P, typename Total, typename A, typename B>
KERNEL add(Total total, A a, B b) {
    const int i = thread_index() * P::lanes;
    if (i >= Total::count) return;
    const auto left = load<P::lanes>(a(i)), right = load<P::lanes>(b(i));
    store<P::lanes>(total(i), [&](int lane) { return left[lane] + right[lane]; });
}
