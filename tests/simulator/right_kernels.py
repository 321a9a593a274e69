"""Kernels without faults, in many styles, each with a launch and its result computed by NumPy."""

import math
import re
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

rng = np.random.default_rng(0)
i32 = np.int32


@dataclass
class Case:
    source: str
    grid: tuple
    block: tuple
    args: tuple
    expected: dict  # by the position of the argument
    shared_mem: int = 0
    tolerance: float = 2e-5

    @property
    def name(self):
        return re.findall(r"__global__ void (?:__launch_bounds__\(\w+\) )?(\w+)", self.source)[-1]

    def fresh_args(self, convert=np.array):
        return tuple(convert(a) if isinstance(a, np.ndarray) else a for a in self.args)

    def assert_close(self, actual, expected):
        actual, expected = np.ravel(actual), np.ravel(expected)
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=self.tolerance, atol=self.tolerance)
        else:
            np.testing.assert_array_equal(actual, expected)


RIGHT = {}


def right(*details, **more):
    case = Case(*details, **more)
    RIGHT[case.name] = case


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def out(*shape, dtype=np.float32):
    """An output that starts with a value which no kernel computes."""
    return np.full(shape, 77, dtype)


x, y = normal(1000), normal(1000)
ints = rng.integers(-1000, 1000, 1024, np.int32)
octets = rng.integers(0, 256, 3000, np.uint8)
a, b = normal(40, 37), normal(37, 45)
image = normal(30, 41)

right(
    """extern "C" __global__ void saxpy(float a, const float* __restrict__ x, float* y, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;  // 线程的编号, número del hilo
        if (i < n) y[i] += a * x[i];
    }""",
    *((4,), (256,), (np.float32(2.5), x, y, i32(1000)), {2: y + 2.5 * x}),
)
right(
    """__global__ void gelu(const float* x, float* y, size_t n) {
        for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
            y[i] = 0.5f * x[i] * (1.f + erff(x[i] * (float)M_SQRT1_2));
    }""",
    *((3,), (50,), (x, out(1000), np.uint64(1000))),
    {1: [v * (1 + math.erf(v / 2**0.5)) / 2 for v in x]},
)
right(
    """__global__ void relu4(const float* x, float* y, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (4 * i >= n) return;
        float4 v = reinterpret_cast<const float4*>(x)[i];
        v.x = fmaxf(v.x, 0.0f), v.y = max(v.y, 0.f), v.z = v.z < 0 ? 0 : v.z;
        reinterpret_cast<float4&>(y[4 * i]) = make_float4(v.x, v.y, v.z, v.w * (v.w > 0));
    }""",
    *((2,), (128,), (x, out(1000), i32(1000)), {1: np.maximum(x, 0)}),
)
hx, hy = x.astype(np.float16), y.astype(np.float16)
right(
    """#include <cuda_fp16.h>
    __global__ void half_axpy(const __half* x, half* y, float* wide, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= n) return;
        y[i] = __hadd(x[i] * __float2half(2.0f), y[i]);
        wide[i] = __half2float(y[i]) + (float)x[i];
    }""",
    *((4,), (256,), (hx, hy, out(1000), i32(1000))),
    {1: hx * 2 + hy, 2: np.float32(hx * 2 + hy) + hx},
)
right(
    """#include <cuda_fp16.h>
    __global__ void half_pairs(const __half2* x, const __half2* y, float2* z) {
        z[threadIdx.x] = __half22float2(__hmul2(x[threadIdx.x], y[threadIdx.x]));
    }""",
    *((1,), (500,), (hx, hy, out(1000)), {2: hx * hy}),
)

# Reductions

block_sums = np.pad(x, (0, 24)).reshape(4, 256).sum(1)
right(
    """__global__ void sum_interleaved(const float* x, float* sums, int n) {
        __shared__ float s[256];
        unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
        s[t] = i < n ? x[i] : 0;
        __syncthreads();
        for (unsigned step = 1; step < blockDim.x; step *= 2) {
            if (t % (2 * step) == 0) s[t] += s[t + step];
            __syncthreads();
        }
        if (!t) sums[blockIdx.x] = *s;
    }""",
    *((4,), (256,), (x, out(4), i32(1000)), {1: block_sums}),
)
right(
    """extern __shared__ float partial[];
    __global__ void sum_dynamic(const float* x, float* sums, int n) {
        int t = threadIdx.x, i = blockIdx.x * blockDim.x + t, half = blockDim.x / 2;
        partial[t] = (i < n) ? x[i] : 0.0f;
        do {
            __syncthreads();
            if (t < half) partial[t] += partial[t + half];
        } while (half >>= 1);
        if (t == 0) sums[blockIdx.x] = partial[0];
    }""",
    *((4,), (256,), (x, out(4), i32(1000)), {1: block_sums}),
    shared_mem=1024,
)
right(
    """__device__ void last_warp(volatile float* s, int t) {
        float v = s[t];
        #pragma unroll
        for (int d = 32; d > 0; d /= 2) {
            v += s[t + d]; __syncwarp();
            s[t] = v;      __syncwarp();
        }
    }
    __global__ void sum_syncwarp(const float* x, float* sums, int n) {
        __shared__ float s[256];
        const int t = threadIdx.x, i = blockIdx.x * 256 + t;
        s[t] = i < n ? x[i] : 0;
        __syncthreads();
        for (int d = 128; d > 32; d >>= 1) { if (t < d) s[t] += s[t + d]; __syncthreads(); }
        if (t < 32) last_warp(s, t);
        if (t == 0) sums[blockIdx.x] = s[0];
    }""",
    *((4,), (256,), (x, out(4), i32(1000)), {1: block_sums}),
)
WARP_SUM = """#define FULL 0xffffffffu
    static __device__ __forceinline__ float warp_sum(float v) {
        for (int offset = warpSize / 2; offset; offset /= 2) v += __shfl_down_sync(FULL, v, offset);
        return v;
    }
"""
right(
    WARP_SUM
    + """__global__ void dot(const float* x, const float* y, float* total, int n) {
        static __shared__ float warps[32];
        float v = 0;
        for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
            v = fmaf(x[i], y[i], v);
        int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
        v = warp_sum(v);
        if (lane == 0) warps[warp] = v;
        __syncthreads();
        if (warp == 0) {
            v = warp_sum(lane < blockDim.x / 32 ? warps[lane] : 0);
            if (lane == 0) atomicAdd(total, v);
        }
    }""",
    *((3,), (128,), (x, y, np.zeros(1, np.float32), i32(1000)), {2: [x @ y]}),
)
right(
    """__global__ void half_a_warp(const float* x, float* total) {
        float first, v = x[threadIdx.x];
        for (int d = 8; d > 0; d >>= 1) v += __shfl_down_sync(0xffff, v, d);
        if (threadIdx.x == 0) first = v;
        total[threadIdx.x] = __shfl_sync(0xffff, first, 0);
    }""",
    *((1,), (16,), (x, out(16)), {1: np.full(16, x[:16].sum())}),
)
right(
    """struct Best { float value; int index; };
    __device__ Best better(Best a, const Best& b) { return b.value > a.value ? b : a; }
    __global__ void argmax(const float* x, int* where, int n) {
        __shared__ Best s[64];
        Best mine = {-INFINITY, -1};
        for (int i = threadIdx.x; i < n; i += 64) mine = better(mine, Best{x[i], i});
        s[threadIdx.x] = mine;
        for (int d = 32; d; d /= 2) {
            __syncthreads();
            if (threadIdx.x < d) s[threadIdx.x] = better(s[threadIdx.x], s[threadIdx.x + d]);
        }
        if (threadIdx.x == 0) *where = s->index;
    }""",
    *((1,), (64,), (x, out(1, dtype=i32), i32(1000)), {1: [x.argmax()]}),
)
right(
    """__device__ float atomic_max(float* address, float value) {
        int* bits = (int*)address;
        int old = *bits, assumed;
        do {
            assumed = old;
            old = atomicCAS(bits, assumed, __float_as_int(fmaxf(value, __int_as_float(assumed))));
        } while (assumed != old);
        return __int_as_float(old);
    }
    __global__ void max_by_cas(const float* x, float* top, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) atomic_max(top, x[i]);
    }""",
    *((8,), (128,), (x, np.float32([-np.inf]), i32(1000)), {1: [x.max()]}),
)
right(
    """__global__ void statistics(const int* x, int* r, unsigned* u) {
        int v = x[blockIdx.x * blockDim.x + threadIdx.x];
        atomicMin(r, v); atomicMax(r + 1, v); atomicSub(&r[2], v); atomicXor(&r[3], v);
        atomicOr(&r[4], v & 0x155); atomicAnd(&r[5], v | 0x33);
        atomicInc(&u[0], 99); atomicDec(&u[1], 99);
    }""",
    *((4,), (256,), (ints, i32([0, 0, 0, 0, 0, -1]), np.uint32([0, 0]))),
    {
        1: [ints.min(), ints.max(), -ints.sum(), np.bitwise_xor.reduce(ints), 0x155, 0x33],
        2: [24, 76],
    },
)
positive = (ints > 0).reshape(-1, 32)
right(
    """__global__ void votes(const int* x, int* ranks, int* counts, int* flags) {
        int i = blockIdx.x * blockDim.x + threadIdx.x, lane = i % 32;
        unsigned yes = __ballot_sync(~0u, x[i] > 0);
        ranks[i] = __popc(yes & ((1u << lane) - 1));
        flags[i] = 2 * !!__any_sync(~0u, x[i] > 950) + !!__all_sync(~0u, x[i] > -980);
        int count = __syncthreads_count(x[i] > 0);
        if (threadIdx.x == 0) counts[blockIdx.x] = count;
    }""",
    *((4,), (256,), (ints, *(out(n, dtype=i32) for n in (1024, 4, 1024)))),
    {
        1: positive.cumsum(1) - positive,
        2: positive.reshape(4, -1).sum(1),
        3: (2 * (ints > 950).reshape(-1, 32).any(1) + (ints > -980).reshape(-1, 32).all(1)).repeat(
            32
        ),
    },
)
right(
    """__global__ void any_negative(const float* x, bool* found, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n && x[i] < 0) *found = true;  // many threads write the same value
    }""",
    *((4,), (256,), (x, np.array([False]), i32(1000)), {1: [True]}),
)

right(
    """__global__ void all_set_one_flag(const float* x, int* flags) {
        __shared__ int negative;
        negative = 0;
        __syncthreads();
        if (x[blockIdx.x * 100 + threadIdx.x] < -2.5f) negative = 1;
        __syncthreads();
        flags[blockIdx.x] = negative;
    }""",
    *((10,), (100,), (x, out(10, dtype=i32)), {1: (x < -2.5).reshape(10, 100).any(1)}),
)

# Scans and sorting

right(
    """__global__ void scan_two_buffers(const int* x, int* y) {
        __shared__ int one[256], two[256];
        int *from = one, *to = two, t = threadIdx.x;
        x += blockIdx.x * 256, y += blockIdx.x * 256;
        from[t] = x[t];
        for (int d = 1; d < 256; d <<= 1) {
            __syncthreads();
            to[t] = from[t] + (t >= d ? from[t - d] : 0);
            int* old = from; from = to; to = old;
        }
        y[t] = from[t];
    }""",
    *((4,), (256,), (ints, out(1024, dtype=i32)), {1: ints.reshape(4, -1).cumsum(1)}),
)
right(
    """#define PAD(i) ((i) + ((i) >> 5))
    __global__ void scan_tree(const int* x, int* y, int n) {
        extern __shared__ int s[];
        int t = threadIdx.x, gap = 1;
        s[PAD(2 * t)] = x[2 * t]; s[PAD(2 * t + 1)] = x[2 * t + 1];
        for (int d = n >> 1; d > 0; d >>= 1, gap *= 2) {
            __syncthreads();
            if (t < d) s[PAD(gap * (2 * t + 2) - 1)] += s[PAD(gap * (2 * t + 1) - 1)];
        }
        if (t == 0) s[PAD(n - 1)] = 0;
        for (int d = 1; d < n; d *= 2) {
            gap >>= 1;
            __syncthreads();
            if (t >= d) continue;
            int left = PAD(gap * (2 * t + 1) - 1), right = PAD(gap * (2 * t + 2) - 1);
            int carried = s[left];
            s[left] = s[right];
            s[right] += carried;
        }
        __syncthreads();
        y[2 * t] = s[PAD(2 * t)]; y[2 * t + 1] = s[PAD(2 * t + 1)];
    }""",
    *((1,), (512,), (ints, out(1024, dtype=i32), i32(1024)), {1: ints.cumsum() - ints}),
    shared_mem=4 * 1056,
)
right(
    """__global__ void scan_by_eights(const int* x, long long* y) {
        long v = x[threadIdx.x];
        for (int d = 1; d < 8; d += d) {
            auto other = __shfl_up_sync(0xffffffff, v, d, 8);
            if (threadIdx.x % 8 >= d) v += other;
        }
        y[threadIdx.x] = v * (1L << 33);
    }""",
    *((1,), (1024,), (ints, out(1024, dtype=np.int64))),
    {1: ints.reshape(-1, 8).cumsum(1, np.int64) << 33},
)
right(
    """__device__ inline void exchange(int& a, int& b) { int t = a; a = b; b = t; }
    __global__ void bitonic_sort(int* x) {
        __shared__ int s[128];
        const unsigned t = threadIdx.x;
        s[t] = x[blockIdx.x * 128 + t];
        __syncthreads();
        for (unsigned k = 2; k <= 128; k <<= 1)
            for (unsigned j = k >> 1; j > 0; j >>= 1) {
                unsigned partner = t ^ j;
                if (partner > t && (s[t] > s[partner]) == !(t & k)) exchange(s[t], s[partner]);
                __syncthreads();
            }
        x[blockIdx.x * 128 + t] = s[t];
    }""",
    *((8,), (128,), (ints,), {0: np.sort(ints.reshape(8, -1))}),
)
right(
    """__global__ void median_of_five(const float* x, float* y) {
        float v[5];
        for (int i = 0; i < 5; ++i) {
            int j = i;
            float item = x[5 * threadIdx.x + i];
            while (j > 0 && v[j - 1] > item) { v[j] = v[j - 1]; j--; }
            v[j] = item;
        }
        y[threadIdx.x] = v[sizeof v / sizeof(v[0]) / 2];
    }""",
    *((1,), (200,), (x, out(200)), {1: np.median(x.reshape(-1, 5), axis=1)}),
)
right(
    """__global__ void search(const float* sorted, const float* keys, int* places, int n) {
        int low = 0, high = n;
        while (true) {
            if (low >= high) break;
            int middle = low + (high - low) / 2;
            if (sorted[middle] < keys[threadIdx.x]) low = middle + 1; else high = middle;
        }
        places[threadIdx.x] = low;
    }""",
    *((1,), (1000,), (np.sort(x), y, out(1000, dtype=i32), i32(1000))),
    {2: np.searchsorted(np.sort(x), y)},
)

# Transposes and histograms

right(
    """__global__ void transpose_naive(const float* x, float* y, int rows, int cols) {
        int c = blockIdx.x * blockDim.x + threadIdx.x, r = blockIdx.y * blockDim.y + threadIdx.y;
        if (r < 0 || r > (rows - 1) || c >= cols) return;
        y[c * rows + r] = x[r * cols + c];
    }""",
    *((3, 3), (16, 16), (a, out(37, 40), i32(40), i32(37)), {1: a.T}),
)
right(
    """constexpr int TILE = 32;
    __host__ __device__ constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
    constexpr int ROWS = ceil_div(TILE, 4);
    __global__ void __launch_bounds__(256) transpose_tiled(const float* x, float* y, int h, int w) {
        __shared__ float tile[TILE][TILE + 1];
        int c = blockIdx.x * TILE + threadIdx.x, r = blockIdx.y * TILE + threadIdx.y;
        for (int j = 0; j < TILE; j += ROWS)
            if (c < w && r + j < h) tile[threadIdx.y + j][threadIdx.x] = x[(r + j) * w + c];
        __syncthreads();
        c = blockIdx.y * TILE + threadIdx.x, r = blockIdx.x * TILE + threadIdx.y;
        for (int j = 0; j < TILE; j += ROWS)
            if (c < h && r + j < w) y[(r + j) * h + c] = tile[threadIdx.x][threadIdx.y + j];
    }""",
    *((2, 2), (32, 8), (a, out(37, 40), i32(40), i32(37)), {1: a.T}),
)
volume = normal(6, 9, 10)
right(
    """__global__ void permute(const float x[][9][10], float* y) {
        int k = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
        int i = blockIdx.z * blockDim.z + threadIdx.z;
        float (*planes)[6][9] = (float (*)[6][9])y;
        planes[k][i][j] = x[i][j][k];
    }""",
    *((2, 3, 3), (5, 3, 2), (volume, out(10, 6, 9)), {1: volume.transpose(2, 0, 1)}),
)
right(
    """__global__ void histogram(const unsigned char* x, unsigned int* bins, int n) {
        int i = threadIdx.x + blockIdx.x * blockDim.x;
        while (i < n) { atomicAdd(&(bins[x[i] / 16]), 1); i += blockDim.x * gridDim.x; }
    }""",
    *((3,), (96,), (octets, np.zeros(16, np.uint32), i32(3000)), {1: np.bincount(octets // 16)}),
)
right(
    """#include <stdint.h>
    enum { BINS = 256 };
    __global__ void histogram_private(const uint8_t* x, uint32_t* bins, int n) {
        __shared__ uint32_t own[BINS];
        for (int b = threadIdx.x; b < BINS; b += blockDim.x) own[b] = 0u;
        __syncthreads();
        for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x)
            atomicAdd(own + x[i], 1);
        __syncthreads();
        for (int b = threadIdx.x; b < BINS; b += blockDim.x)
            if (own[b]) atomicAdd(bins + b, own[b]);
    }""",
    *((4,), (100,), (octets, np.zeros(256, np.uint32), i32(3000)), {1: np.bincount(octets)}),
)
pixels = octets.reshape(-1, 3).astype(int)
right(
    """__global__ void grey(const uchar3* rgb, unsigned char* y) {
        uchar3 p = rgb[threadIdx.x];
        y[threadIdx.x] = (77 * p.x + 150 * p.y + 29 * p.z) >> 8;
    }""",
    *((1,), (1000,), (octets, out(1000, dtype=np.uint8)), {1: pixels @ [77, 150, 29] >> 8}),
)

# Matrix products

SIZES = i32(40), i32(45), i32(37)
right(
    """__global__ void matmul_naive(const float* A, const float* B, float* C, int M, int N, int K) {
        int row = blockIdx.y * blockDim.y + threadIdx.y;
        int col = blockIdx.x * blockDim.x + threadIdx.x;
        if (row < M && col < N) {
            C[row * N + col] = 0;
            for (int k = 0; k < K; k++) C[row * N + col] += A[row * K + k] * B[k * N + col];
        }
    }""",
    *((3, 3), (16, 16), (a, b, out(40, 45), *SIZES), {2: a @ b}),
)
right(
    """#define T 16
    #define AT(matrix, r, c, rows, cols) \\
        ((r) < (rows) && (c) < (cols) ? matrix[(r) * (cols) + (c)] : 0.0F)
    __global__ void matmul_tiled(const float* A, const float* B, float* C, int M, int N, int K) {
        __shared__ float As[T][T], Bs[T][T];
        int tx = threadIdx.x, ty = threadIdx.y;
        int row = blockIdx.y * T + ty, col = blockIdx.x * T + tx;
        float sum = 0;
        for (int phase = 0; phase < ceil(K / (float)T); ++phase) {
            As[ty][tx] = AT(A, row, phase * T + tx, M, K);
            Bs[ty][tx] = AT(B, phase * T + ty, col, K, N);
            __syncthreads();
            #pragma unroll T
            for (int k = 0; k < T; ++k) sum += As[ty][k] * Bs[k][tx];
            __syncthreads();
        }
        if (row < M && col < N) C[row * N + col] = sum;
    }""",
    *((3, 3), (16, 16), (a, b, out(40, 45), *SIZES), {2: a @ b}),
)
da, db = rng.standard_normal((2, 32, 32))
right(
    """using real = double;
    __global__ void matmul_registers(const real* A, const real* B, real* C) {
        constexpr int N = 32, R = 4;
        static_assert(N % R == 0, "whole tiles");
        real sums[R][R] = {{0}}, column[R], row[R]{};
        const real *a = A + threadIdx.y * R * N, *b = &B[threadIdx.x * R];
        for (const real* end = a + N; a != end; ++a, b += N) {
            for (int i = 0; i < R; i++) column[i] = *(a + i * N), row[i] = b[i];
            for (int i = 0; i < R * R; i++) sums[i / R][i % R] += column[i / R] * row[i % R];
        }
        for (int i = 0; i < R; i++)
            for (int j = 0; j < R; j++)
                C[(threadIdx.y * R + i) * N + threadIdx.x * R + j] = sums[i][j];
    }""",
    *((1,), (8, 8), (da, db, out(32, 32, dtype=np.float64)), {2: da @ db}),
    tolerance=1e-12,
)
sparse = a * (a > 0.5)
starts = np.cumsum([0, *(sparse != 0).sum(1)]).astype(i32)
right(
    """__global__ void sparse_rows(const int* starts, const int* columns, const float* values,
                                const float* x, float* y) {
        float sum{0};
        for (int e = starts[threadIdx.x]; e < starts[threadIdx.x + 1];)
            sum += values[e] * x[columns[e]], e++;
        y[threadIdx.x] = sum;
    }""",
    *((1,), (40,), (starts, i32(sparse.nonzero()[1]), sparse[sparse != 0], x, out(40))),
    {4: sparse @ x[:37]},
)

# Convolutions, pooling and normalisation

right(
    """__constant__ float taps[] = {0.1f, 0.2f, 0.4f, .2f, 1e-1f};
    __global__ void conv1d_halo(const float* x, float* y, int n) {
        __shared__ float s[128 + 4];
        int t = threadIdx.x, i = blockIdx.x * 128 + t;
        s[t + 2] = i < n ? x[i] : 0;
        if (t < 2) {
            s[t] = i >= 2 ? x[i - 2] : 0;
            s[t + 130] = i + 128 < n ? __ldg(&x[i + 128]) : 0;
        }
        __syncthreads();
        if (i >= n) return;
        float sum = 0, *centre = s + t + 2;
        for (int k = -2; k <= 2; k++) sum += taps[k + 2] * centre[k];
        y[i] = sum;
    }""",
    *((8,), (128,), (x, out(1000), i32(1000))),
    {1: np.convolve(x, [0.1, 0.2, 0.4, 0.2, 0.1], "same")},
)
maps, filters = normal(2, 3, 9, 10), normal(4, 3, 3, 3)
windows = sliding_window_view(np.pad(maps, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
right(
    """__global__ void conv2d(const float* x, const float* w, float* y, int C, int H, int W) {
        int n = blockIdx.y, k = blockIdx.x, row = threadIdx.y, col = threadIdx.x;
        float sum = 0;
        for (int c = 0; c < C; c++)
            for (int i = 0; i < 3; i++) {
                if (row + i - 1 < 0 || row + i - 1 >= H) continue;
                for (int j = 0; j < 3; j++) {
                    if (unsigned(col + j - 1) >= unsigned(W)) continue;
                    sum += x[((n * C + c) * H + row + i - 1) * W + col + j - 1]
                         * w[((k * C + c) * 3 + i) * 3 + j];
                }
            }
        y[((n * gridDim.x + k) * H + row) * W + col] = sum;
    }""",
    *((4, 2), (10, 9), (maps, filters, out(2, 4, 9, 10), i32(3), i32(9), i32(10))),
    {2: np.einsum("nchwij,kcij->nkhw", windows, filters)},
)
SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
right(
    """__host__ __device__ int clamp(int v, int top);
    __global__ void sobel(const float* x, float* y, int h, int w) {
        const int weights[3][3] = {-1, 0, 1, -2, 0, 2, -1, 0, 1};
        __shared__ float tile[16][16];
        int tx = threadIdx.x, ty = threadIdx.y;
        int c = blockIdx.x * 14 + tx - 1, r = blockIdx.y * 14 + ty - 1;
        tile[ty][tx] = x[clamp(r, h - 1) * w + clamp(c, w - 1)];
        __syncthreads();
        if (tx == 0 || tx == 15 || ty == 0 || ty == 15 || r >= h || c >= w) return;
        float sum = 0;
        for (int i = 0; i < 9; i++)
            sum += weights[i / 3][i % 3] * tile[ty + i / 3 - 1][tx + i % 3 - 1];
        y[r * w + c] = fabs(sum);
    }
    __host__ __device__ int clamp(int v, int top) { return min(max(v, 0), top); }""",
    *((3, 3), (16, 16), (image, out(30, 41), i32(30), i32(41))),
    {1: abs((sliding_window_view(np.pad(image, 1, "edge"), (3, 3)) * SOBEL).sum((2, 3)))},
)
planes = normal(6, 8, 10)
pooled = planes.reshape(6, 4, 2, 5, 2).transpose(0, 1, 3, 2, 4).reshape(6, 4, 5, 4)
right(
    """#include <cfloat>
    __device__ void keep_larger(const float& v, int i, float* best, int* where) {
        if (v <= *best) return;
        *best = v, *where = i;
    }
    __global__ void max_pool(const float* x, float* y, int* places, int w) {
        x += (blockIdx.x * blockDim.y + threadIdx.y) * 2 * w + threadIdx.x * 2;
        float best = -FLT_MAX;
        int where;
        for (int i = 0; i < 4; i++) keep_larger(+x[i / 2 * w + i % 2], i, &best, &where);
        int o = (blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        y[o] = best, places[o] = where;
    }""",
    *((6,), (5, 4), (planes, out(6, 4, 5), out(6, 4, 5, dtype=i32), i32(10))),
    {1: pooled.max(3), 2: pooled.argmax(3)},
)
right(
    """__global__ void average_pool_backward(const float* dy, float* dx, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) for (int k = 0; k < 3; k++) atomicAdd(&dx[i + k], dy[i] / 3);
    }""",
    *((4,), (256,), (x, np.zeros(1002, np.float32), i32(1000)), {1: np.convolve(x, [1 / 3] * 3)}),
)
softmax = np.exp(image) / np.exp(image).sum(1, keepdims=True)
right(
    """__global__ void softmax_block(const float* x, float* y, int n) {
        __shared__ float s[64], top;
        int t = threadIdx.x;
        float v = t < n ? x[blockIdx.x * n + t] : -INFINITY;
        s[t] = v;
        __syncthreads();
        for (int d = 32; d > 0; d /= 2) {
            if (t < d) s[t] = fmaxf(s[t], s[t + d]);
            __syncthreads();
        }
        if (t == 0) top = s[0];
        __syncthreads();
        s[t] = v = expf(v - top);
        __syncthreads();
        for (int d = 32; d > 0; d /= 2) { if (t < d) s[t] += s[t + d]; __syncthreads(); }
        if (t < n) y[blockIdx.x * n + t] = v / s[0];
    }""",
    *((30,), (64,), (image, out(30, 41), i32(41)), {1: softmax}),
)
right(
    """__global__ void softmax_online(const float* x, float* y, int rows, int n) {
        int row = blockIdx.x * blockDim.y + threadIdx.y;
        if (row >= rows) return;
        float top = -1e30f, sum = 0;
        for (int i = threadIdx.x; i < n; i += 32) {
            float v = x[row * n + i], higher = fmaxf(top, v);
            sum = sum * __expf(top - higher) + __expf(v - higher), top = higher;
        }
        for (int d = 16; d; d >>= 1) {
            float other = __shfl_xor_sync(-1, top, d), higher = fmaxf(top, other);
            sum = sum * exp(top - higher) + __shfl_xor_sync(-1, sum, d) * exp(other - higher);
            top = higher;
        }
        for (int i = threadIdx.x; i < n; i += 32) y[row * n + i] = expf(x[row * n + i] - top) / sum;
    }""",
    *((8,), (32, 4), (image, out(30, 41), i32(30), i32(41)), {1: softmax}),
)
right(
    """__global__ void layer_norm(const float* x, const float* gain, float* y, int n) {
        extern __shared__ char bytes[];
        double* sums = reinterpret_cast<double*>(bytes);
        float* row = (float*)&sums[2];
        int t = threadIdx.x;
        if (t < 2) sums[t] = 0;
        row[t] = x[blockIdx.x * n + t];
        __syncthreads();
        atomicAdd(sums, row[t]), atomicAdd(sums + 1, powf(row[n - 1 - t], 2));
        __syncthreads();
        float mean = sums[0] / n, scale = rsqrtf(static_cast<float>(sums[1] / n) - mean * mean);
        y[blockIdx.x * n + t] = (row[t] - mean) * scale * (gain != nullptr ? gain[t] : 1);
    }""",
    *((30,), (41,), (image, None, out(30, 41), i32(41))),
    {2: (image - image.mean(1, keepdims=True)) / image.std(1, keepdims=True)},
    shared_mem=16 + 4 * 41,
)
kinds = np.arange(1000) % 5
right(
    """typedef enum { RELU, LEAKY, SIGMOID = 2, TANH } Kind;
    __device__ float activate(int kind, float v) {
        float slope = 0;
        switch (kind) {
            case LEAKY: slope = 0.25;
            case RELU: return v > 0 ? v : slope * v;
            default: v = -v; break;
            case SIGMOID: { float e = expf(-v); v = 1 / (1 + e); break; }
            case TANH: v = tanhf(v);
        }
        return v;
    }
    __global__ void activations(float* x) {
        x[threadIdx.x] = activate(threadIdx.x % 5, x[threadIdx.x]);
    }""",
    *((1,), (1000,), (x,)),
    {0: np.choose(kinds, [x.clip(0), np.maximum(x, x / 4), 1 / (1 + np.exp(-x)), np.tanh(x), -x])},
)

# What C leaves to the hardware

edges = np.float32([np.nan, np.inf, -np.inf, 3e9, -3e9, -1.5, 2.5, -0.5])
LOW, HIGH = -(2**31), 2**31 - 1
right(
    """__global__ void conversions(const float* x, int* s, unsigned* u, float* r, int far) {
        int t = threadIdx.x;
        s[t] = x[t], u[t] = x[t], s[8 + t] = __float2int_rn(x[t]);
        s[16 + t] = (t - 4) >> far, u[8 + t] = 1u << (far - t - 1);
        s[24 + t] = __clz(t) + 100 * __ffs(t), u[16 + t] = __brev(t);
        r[t] = roundf(fminf(x[t], 9));
    }""",
    *((1,), (8,), (edges, out(32, dtype=i32), out(24, dtype=np.uint32), out(8), i32(36))),
    {
        1: [
            *(0, HIGH, LOW, HIGH, LOW, -1, 2, 0, 0, HIGH, LOW, HIGH, LOW, -2, 2, 0),
            *(-1, -1, -1, -1, 0, 0, 0, 0, 32, 131, 230, 130, 329, 129, 229, 129),
        ],
        2: [
            *(0, 2**32 - 1, 0, 3 * 10**9, 0, 0, 2, 0, 0, 0, 0, 0, 2**31, 2**30, 2**29, 2**28),
            *(n << 29 for n in (0, 4, 2, 6, 1, 5, 3, 7)),
        ],
        3: [9, 9, -np.inf, 9, -3e9, -2, 3, -1],
    },
)
