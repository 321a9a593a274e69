// A matrix product on tensor cores, for operands that are gathered rather than stored.
//
// A block computes a ROWS × COLUMNS tile of the result. It walks along the shared dimension in
// slabs of DEPTH. While the tensor cores work on one slab, the next ones are already on their way
// from global to shared memory. Needs compute capability 8.0.

constexpr int DEPTH = 64;   // elements in a slab
constexpr int STAGES = 3;   // slabs in shared memory at once
constexpr int PIECE = 8;    // elements in the 16 bytes that one instruction copies

// ---- The instructions

// Start copying one piece to shared memory, or zeros if it is not `real`. Do not wait for it.
DEVICE void copy_piece(unsigned target, const void* source, bool real) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(target), "l"(source), "r"(real ? 16 : 0) : "memory");
}
DEVICE void close_copy_group() { asm volatile("cp.async.commit_group;"); }
template <int PENDING>
DEVICE void wait_for_copies() { asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory"); }

// Load four 8×8 matrices into a warp's registers. Each lane gives the address of one row.
template <bool TRANSPOSE>
DEVICE void load_matrices(unsigned (&r)[4], unsigned row) {
    if constexpr (TRANSPOSE) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row));
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(row));
    }
}

// sums (16×8, float32) += a (16×16) · b (16×8), by a whole warp in one instruction.
#define MULTIPLY_ADD(TYPE, NAME)                                                                  \
    DEVICE void multiply_add(TYPE, float (&sums)[4], const unsigned (&a)[4], unsigned b0,         \
                             unsigned b1) {                                                       \
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." NAME "." NAME ".f32 "               \
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                 \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));             \
    }
MULTIPLY_ADD(float16, "f16")
MULTIPLY_ADD(bfloat16, "bf16")

DEVICE unsigned shared_memory() {
    extern __shared__ __align__(128) char memory[];
    return __cvta_generic_to_shared(memory);
}

// ---- The product

// One operand's slab in shared memory: EXTENT rows or columns of the result, by DEPTH. It is
// stored in lines of pieces, and a line runs along whichever axis is contiguous in global memory.
template <int EXTENT, bool ALONG_DEPTH>
struct Slab {
    static constexpr int LINES = ALONG_DEPTH ? EXTENT : DEPTH;
    static constexpr int PIECES = (ALONG_DEPTH ? DEPTH : EXTENT) / PIECE;
    static constexpr int BYTES = LINES * PIECES * 16;

    // The same piece of eight successive lines would lie in the same memory banks, and be read
    // one after another. Exclusive-or with the line number moves each to a bank of its own.
    static DEVICE unsigned offset(int line, int piece) {
        return (line * PIECES + (piece ^ (line & 7))) * 16;
    }

    // `gather(address, across, depth)` copies the piece that begins at that place of the slab.
    template <int THREADS, typename Gather>
    static DEVICE void fetch(unsigned slab, int first_depth, Gather gather) {
        const int piece = threadIdx.x % PIECES;
#pragma unroll
        for (int pass = 0; pass < LINES * PIECES / THREADS; ++pass) {
            const int line = threadIdx.x / PIECES + pass * (THREADS / PIECES);
            gather(slab + offset(line, piece), ALONG_DEPTH ? line : piece * PIECE,
                   first_depth + (ALONG_DEPTH ? piece * PIECE : line));
        }
    }

    // A 16×16 square as four 8×8 matrices: (across, depth), (+8, ·), (·, +8) and (+8, +8).
    static DEVICE void read(unsigned (&r)[4], unsigned slab, int across, int depth) {
        const int lane = threadIdx.x % WARP, row = lane % 8;
        across += lane / 8 % 2 * 8, depth += lane / 16 * 8;
        load_matrices<!ALONG_DEPTH>(r, slab + (ALONG_DEPTH ? offset(across + row, depth / PIECE)
                                                           : offset(depth + row, across / PIECE)));
    }
};

// Multiply `slabs` slabs, then call `deliver(row, column, sum_of)` over the tile. `sum_of(k)`, for
// k below 8, is the sum at `column + k % 2 + k / 2 * 8`: four pairs, eight apart.
template <typename T, typename P, bool ALONG_DEPTH, typename GatherA, typename GatherB, typename Deliver>
DEVICE void multiply(int slabs, GatherA gather_a, GatherB gather_b, Deliver deliver) {
    using A = Slab<P::rows, ALONG_DEPTH>;
    using B = Slab<P::columns, ALONG_DEPTH>;
    // Four warps, two by two, each with a quarter of the tile in its registers.
    constexpr int DOWN = P::rows / 2 / 16, ACROSS = P::columns / 2 / 16;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const int top = warp / 2 * DOWN * 16, left = warp % 2 * ACROSS * 16;

    auto stage_of = [](int slab) { return shared_memory() + slab % STAGES * (A::BYTES + B::BYTES); };
    auto fetch = [&](int slab) {
        if (slab < slabs) {
            A::template fetch<P::threads>(stage_of(slab), slab * DEPTH, gather_a);
            B::template fetch<P::threads>(stage_of(slab) + A::BYTES, slab * DEPTH, gather_b);
        }
        close_copy_group();
    };

    float sums[DOWN][ACROSS * 2][4] = {};
#pragma unroll
    for (int slab = 0; slab < STAGES - 1; ++slab) fetch(slab);
#pragma unroll 1
    for (int slab = 0; slab < slabs; ++slab) {
        wait_for_copies<STAGES - 2>();
        __syncthreads();  // this slab has arrived for all, and all have finished with the last
#pragma unroll
        for (int depth = 0; depth < DEPTH; depth += 16) {
            unsigned a[DOWN][4], b[ACROSS][4];
#pragma unroll
            for (int i = 0; i < DOWN; ++i) A::read(a[i], stage_of(slab), top + i * 16, depth);
#pragma unroll
            for (int j = 0; j < ACROSS; ++j) {
                B::read(b[j], stage_of(slab) + A::BYTES, left + j * 16, depth);
            }
#pragma unroll
            for (int i = 0; i < DOWN; ++i) {
#pragma unroll
                for (int j = 0; j < ACROSS * 2; ++j) {
                    multiply_add(T(), sums[i][j], a[i], b[j / 2][j % 2], b[j / 2][j % 2 + 2]);
                }
            }
            if (depth == 0) fetch(slab + STAGES - 1);  // while the tensor cores are busy
        }
    }

    // Of each 16×8 result, a lane holds two neighbours in one row and two more eight rows down.
#pragma unroll
    for (int i = 0; i < DOWN * 2; ++i) {
#pragma unroll
        for (int j = 0; j < ACROSS * 2; j += 4) {
            deliver(top + i * 8 + lane / 4, left + j * 8 + lane % 4 * 2,
                    [&](int k) { return sums[i / 2][j + k / 2][i % 2 * 2 + k % 2]; });
        }
    }
}
