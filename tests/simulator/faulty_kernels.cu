// Kernels with one fault each. A comment on the faulty line gives its kind and its array.
// Each launch gets 100 random floats in x, 100 zeros in y, 100 digits in k, and n = 100.

#define ARGUMENTS const float* x, float* y, int* k, int n
#define t ((int)threadIdx.x)
#define i ((int)(blockIdx.x * blockDim.x + threadIdx.x))

// grid 2, block 64
__global__ void no_guard(ARGUMENTS) {
    y[i] = 1;  // out of bounds: y
}

// grid 2, block 64
__global__ void guard_one_too_far(ARGUMENTS) {
    if (i <= n)
        y[i] = 1;  // out of bounds: y
}

// grid 1, block 64
__global__ void left_neighbour(ARGUMENTS) {
    y[i] = x[i] - x[i - 1];  // out of bounds: x
}

// grid 1, block 64
__global__ void unsigned_minus_one(ARGUMENTS) {
    if (threadIdx.x - 1 >= 0) y[t] = x[threadIdx.x - 1];  // out of bounds: x
}

// grid 2, block 64
__global__ void guard_after_load(ARGUMENTS) {
    if (x[i] > 0 && i < n)  // out of bounds: x
        y[i % n] = 1;
}

// grid 1, block 64
__global__ void wild_index(ARGUMENTS) {
    y[i] = x[k[i] * 100000000];  // out of bounds: x
}

// grid 1, block 64
__global__ void pointer_walks_on(ARGUMENTS) {
    const float* p = x + t;
    for (int j = 0; j < 3; j++, p += 20)
        y[t] += *p;  // out of bounds: x
}

// grid 1, block 64
__global__ void null_pointer(ARGUMENTS) {
    float* p = t < 60 ? y : nullptr;
    p[t] = 1;  // out of bounds
}

// grid 1, block 26
__global__ void vector_past_end(ARGUMENTS) {
    float4 v = ((const float4*)x)[t];  // out of bounds: x
    y[t] = v.x + v.w;
}

// grid 1, block 64
__global__ void vector_misaligned(ARGUMENTS) {
    float4 v = *(const float4*)(x + t);  // out of bounds: x
    y[t] = v.x + v.y + v.z + v.w;
}

// grid 1, block 64
__global__ void atomic_past_end(ARGUMENTS) {
    atomicAdd(&k[n - 3 + t % 4], 1);  // out of bounds: k
}

// grid 1, block 64
__global__ void shared_too_small(ARGUMENTS) {
    __shared__ float s[32];
    s[t] = x[t];  // out of bounds: s
    __syncthreads();
    y[t] = s[t % 32];
}

// grid 1, block 64
__global__ void row_too_short(ARGUMENTS) {
    __shared__ float s[9][8];
    s[t / 8][t % 8 + 1] = x[t];  // out of bounds: s
}

// grid 1, block 64, shared_mem 64
__global__ void bytes_not_elements(ARGUMENTS) {
    extern __shared__ float s[];
    s[t] = x[t];  // out of bounds: s
    __syncthreads();
    y[t] = s[t % 16];
}

// grid 1, block 64
__global__ void local_array(ARGUMENTS) {
    float v[4] = {};
    for (int j = 0; j <= 4; j++)
        v[j] = x[j];  // out of bounds: v
    y[t] = v[t % 4];
}

// grid 1, block 64
__device__ float after(const float* p, int j) {
    return p[j + 1];  // out of bounds: x
}
__global__ void in_a_function(ARGUMENTS) {
    y[t] = after(x, t + 36);
}

// grid 1, block 64
__global__ void reverse_no_barrier(ARGUMENTS) {
    __shared__ float s[64];
    s[t] = x[t];
    y[t] = s[63 - t];  // race: s
}

// grid 1, block 64
__global__ void race_within_a_warp(ARGUMENTS) {
    __shared__ float s[64];
    s[t] = x[t];
    y[t] = s[t ^ 1];  // race: s
}

// grid 1, block 64
__global__ void syncwarp_is_too_little(ARGUMENTS) {
    __shared__ float s[64];
    s[t] = x[t];
    __syncwarp();
    y[t] = s[63 - t];  // race: s
}

// grid 1, block 64
__global__ void syncwarp_of_half(ARGUMENTS) {
    __shared__ float s[64];
    s[t] = x[t];
    __syncwarp(t & 16 ? 0xffff0000 : 0xffff);
    y[t] = s[t ^ 16];  // race: s
}

// grid 1, block 64
__global__ void sum_no_barrier(ARGUMENTS) {
    __shared__ float s[64];
    s[t] = x[t];
    __syncthreads();
    for (int d = 32; d; d /= 2)
        if (t < d) s[t] += s[t + d];  // race: s
    if (t == 0) *y = *s;
}

// grid 1, block 64
__global__ void scan_in_place(ARGUMENTS) {
    __shared__ float s[64];
    s[t] = x[t];
    for (int d = 1; d < 64; d *= 2) {
        __syncthreads();
        if (t >= d) s[t] += s[t - d];  // race: s
    }
    y[t] = s[t];
}

// grid 1, block 64
__global__ void volatile_is_no_barrier(ARGUMENTS) {
    volatile __shared__ float s[64];
    s[t] = x[t];
    __syncthreads();
    if (t < 32) { s[t] += s[t + 32];
        s[t] += s[t + 16]; }  // race: s
    if (t == 0) *y = *s;
}

// grid 1, block 64
__global__ void tile_overwritten(ARGUMENTS) {
    __shared__ float s[64];
    for (int j = 0; j < 2; j++) {
        s[t] = x[t + j];  // race: s
        __syncthreads();
        y[t] += s[63 - t];
    }
}

// grid 1, block 64
__global__ void broadcast_no_barrier(ARGUMENTS) {
    __shared__ float first;
    if (t == 0) first = x[0];
    y[t] = first;  // race: first
}

// grid 1, block 64
__global__ void clear_then_atomic(ARGUMENTS) {
    __shared__ int bins[10];
    if (t < 10) bins[t] = 0;
    atomicAdd(&bins[k[t]], 1);  // race: bins
    __syncthreads();
    y[t] = bins[t % 10];
}

// grid 1, block 64
__global__ void histogram_no_atomic(ARGUMENTS) {
    y[k[t]]++;  // race: y
}

// grid 1, block 64
__global__ void one_output(ARGUMENTS) {
    *y = x[t];  // race: y
}

// grid 2, block 32
__global__ void forgot_the_block(ARGUMENTS) {
    y[t] = x[i];  // race: y
}

// grid 3, block 64
__global__ void blocks_add_up(ARGUMENTS) {
    if (t == 0) *y += x[blockIdx.x];  // race: y
}

// grid 200, block 256
__global__ void far_blocks(ARGUMENTS) {
    if (i == 0) *y = 1;
    if (i == 40000) y[1] = *y;  // race: y
}

// grid 2, block 32
__global__ void barrier_between_blocks(ARGUMENTS) {
    y[i] = x[i];
    __syncthreads();
    k[i] = y[63 - i] > 0.5f;  // race: y
}

// grid 1, block 64
__global__ void shift_in_place(ARGUMENTS) {
    float v = y[t + 1];
    y[t] = v + x[t];  // race: y
}

// grid 1, block 64
__global__ void read_after_atomic(ARGUMENTS) {
    atomicAdd(k, 1);
    y[t] = *k;  // race: k
}

// grid 1, block 64
__global__ void middle_reader(ARGUMENTS) {
    float v = *y;
    if (t == 0) *y = v + 1;  // race: y
    k[t] = v;
}

// grid 1, block 64
__global__ void byte_of_a_word(ARGUMENTS) {
    k[t] = t;
    y[t] = ((char*)k)[4 * (t ^ 1) + 2];  // race: k
}

// grid 1, block 64
__global__ void sum_not_zeroed(ARGUMENTS) {
    float sum;
    for (int j = 0; j < 3; j++)
        sum += x[t + j];  // uninitialised: sum
    y[t] = sum;
}

// grid 1, block 64
__global__ void set_in_one_branch(ARGUMENTS) {
    float v;
    if (t < 60) v = x[t];
    y[t] = 2 * v;  // uninitialised: v
}

// grid 1, block 64
__global__ void unset_condition(ARGUMENTS) {
    int stop;
    if (stop) return;  // uninitialised: stop
    y[t] = 1;
}

// grid 1, block 64
__global__ void unset_in_second_round(ARGUMENTS) {
    for (int j = 0; j < 2; j++) {
        float v[2];
        if (j == 0) v[1] = 1;
        y[t] += v[1];  // uninitialised: v
    }
}

// grid 1, block 64
__global__ void bins_not_zeroed(ARGUMENTS) {
    __shared__ int bins[10];
    atomicAdd(&bins[k[t]], 1);  // uninitialised: bins
}

// grid 1, block 64
__global__ void tile_half_loaded(ARGUMENTS) {
    __shared__ float s[64];
    if (t < 50) s[t] = x[t];
    __syncthreads();
    y[t] = s[63 - t];  // uninitialised: s
}

// grid 2, block 32
__global__ void other_blocks_shared(ARGUMENTS) {
    __shared__ float v;
    if (i == 0) v = 1;
    __syncthreads();
    y[i] = v;  // uninitialised: v
}

// grid 1, block 8
__global__ void unset_field(ARGUMENTS) {
    float4 v;
    v.x = v.y = v.z = 1;
    ((float4*)y)[t] = v;  // uninitialised: v
}

// grid 1, block 64
__device__ float positive(float v) { if (v > 0) return v; }
__global__ void no_return(ARGUMENTS) {
    y[t] = positive(x[t] - 0.5f);  // uninitialised
}

// grid 1, block 20
__global__ void absent_lanes(ARGUMENTS) {
    float v = x[t];
    for (int d = 16; d; d /= 2)
        v += __shfl_down_sync(~0u, v, d);  // uninitialised
    if (t == 0) *y = v;
}

// grid 1, block 64
__global__ void division_by_zero(ARGUMENTS) {
    y[t] = n / k[t];  // uninitialised
}

// grid 1, block 64
__global__ void barrier_in_if(ARGUMENTS) {
    if (t < 32) {
        __syncthreads();  // barrier
        y[t] = 1;
    }
}

// grid 2, block 64
__global__ void return_before_barrier(ARGUMENTS) {
    if (i >= n) return;
    __syncthreads();  // barrier
    y[i] = 1;
}

// grid 1, block 64
__global__ void barrier_in_both_branches(ARGUMENTS) {
    if (t % 2)
        __syncthreads();  // barrier
    else __syncthreads();
}

// grid 1, block 64
__global__ void barrier_in_uneven_loop(ARGUMENTS) {
    for (int j = t; j < n; j += 64) {
        y[j] = 1;
        __syncthreads();  // barrier
    }
}

// grid 1, block 64
__global__ void break_before_barrier(ARGUMENTS) {
    for (int d = 32; d; d /= 2) {
        if (t >= d) break;
        __syncthreads();  // barrier
    }
}

// grid 1, block 64
__global__ void shuffle_in_if(ARGUMENTS) {
    float v = x[t];
    if (t < 16) v += __shfl_xor_sync(~0u, v, 1);  // barrier
    y[t] = v;
}

// grid 1, block 64
__global__ void not_in_own_mask(ARGUMENTS) {
    y[t] = __ballot_sync(1, t);  // barrier
}

// grid 1, block 64
__global__ void forgot_to_step(ARGUMENTS) {
    while (i < n)  // endless
        y[t] += 1;
}

// grid 1, block 64
__global__ void wrong_direction(ARGUMENTS) {
    for (int j = 0; j < n; j--)  // endless
        y[t] = j;
}

// grid 1, block 64
__global__ void unsigned_countdown(ARGUMENTS) {
    for (unsigned j = n; j >= 0; j -= 4)  // endless
        y[t] = j;
}

// grid 1, block 64
__global__ void inner_steps_outer(ARGUMENTS) {
    for (int r = 0; r < 4; r++)
        for (int c = 0; c < 4; r++) {}  // endless
}

// grid 1, block 64
__global__ void outer_never_steps(ARGUMENTS) {
    for (int d = 0; d < 64; d *= 2)  // endless
        for (int j = 0; j < 8; j++) y[t] += x[j];
}

// grid 1, block 64
__global__ void flag_never_set(ARGUMENTS) {
    if (t == 0)
        while (*(volatile float*)y == 0) {}  // endless
}
