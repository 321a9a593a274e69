// The hash of random.py in one launch. Array code needs about 20, and 10 more for each key.

DEVICE unsigned scramble(unsigned word) {
    word = (word ^ word >> 16) * 0x85EBCA6Bu;
    word = (word ^ word >> 13) * 0xC2B2AE35u;
    return word ^ word >> 16;
}

// `numbers` holds how many words to make, and then the keys. Key number P::live is replaced by
// the number in `live`, which a CUDA graph reads again at every step.
template <typename P, typename Words, typename Live, typename Numbers>
KERNEL hash(Words words, Live live, Numbers numbers) {
    if (thread_index() >= numbers[0]) return;
    unsigned key = 0;
#pragma unroll
    for (int which = 0; which < P::keys; ++which) {
        unsigned part = numbers[1 + which];
        if constexpr (Live::present) part = which == P::live ? unsigned(live(0)) : part;
        key = scramble((key ^ part) + 0x9E3779B9u);
    }
    words.data[thread_index()] = scramble(scramble(thread_index() + key) ^ key);
}
