// Softmax cross-entropy, forward and backward in one launch: a warp for each example.
//
//   logits, gradient: (N, classes)      labels, losses, correct: (N)      scale: (1)

template <typename P, typename Logits, typename Labels, typename Scale, typename Vector, typename Gradient>
KERNEL cross_entropy(Logits logits, Labels labels, Scale scale, Vector losses, Vector correct, Gradient gradient) {
    using Real = typename Logits::Real;
    constexpr int N = Logits::size(0), CLASSES = Logits::size(1);
    const int n = thread_index() / WARP, lane = threadIdx.x % WARP;
    if (n >= N) return;

    Real top = MINUS_INFINITY;
    int guess = CLASSES;
    for (int k = lane; k < CLASSES; k += WARP) {
        if (logits(n, k) > top) top = logits(n, k), guess = k;
    }
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        const Real other = __shfl_xor_sync(~0u, top, distance);
        const int others_guess = __shfl_xor_sync(~0u, guess, distance);
        if (other > top || (other == top && others_guess < guess)) top = other, guess = others_guess;
    }

    Real total = 0;
    for (int k = lane; k < CLASSES; k += WARP) total += exp(logits(n, k) - top);
    const Real log_total = log(warp_sum(total));

    const int label = labels(n);
    const Real weight = Real(scale(0)) / N;
    Real loss = 0;
    for (int k = lane; k < CLASSES; k += WARP) {
        const Real log_p = logits(n, k) - top - log_total;
        const Real target = Real(P::smoothing / CLASSES) + (k == label ? Real(1 - P::smoothing) : 0);
        if (target > 0) loss -= target * log_p;
        gradient(n, k) = (exp(log_p) - target) * weight;
    }
    loss = warp_sum(loss);
    if (lane == 0) losses(n) = loss, correct(n) = guess == label;
}
