"""Kernels in which one warp follows a given pattern, for each size of value."""

import numpy as np
from right_kernels import Case

SOURCE = """__global__ void {name}(const int* pattern, const {type}* x, {type}* y) {{
    __shared__ {type} s[1024];
    int t = threadIdx.x, i = pattern[t];
    if (i >= 0) s[i] = x[i];
    __syncthreads();
    if (i >= 0) y[t] = s[i];
}}"""
TYPES = {"char": "i1", "short": "i2", "float": "f4", "double": "f8", "float4": "4f4"}

lane, rng = np.arange(32), np.random.default_rng(0)
LANES = {  # the element of each lane, or -1 for a lane that does nothing
    "in_order": lane,
    "shifted": lane + 1,
    **{f"stride_{stride}": lane * stride for stride in (2, 3, 8, 32)},
    "broadcast": lane * 0,
    "pairs": lane // 2,
    "pairs_apart": lane // 2 * 2,
    "pairs_far_apart": lane // 2 * 32,
    "second_neighbours": lane // 4 * 8 + lane % 2,
    "fours": lane // 4 * 4,
    "two_halves": lane // 16 * 32,
    "four_quarters": lane // 8 * 32,
    "repeated": lane % 8,
    "repeated_apart": lane % 4 * 32,
    "even_lanes": np.where(lane % 2, -1, lane),
    "half_a_warp": np.where(lane < 16, lane * 4, -1),
    "three_lanes": np.where(lane % 13, -1, lane * 32),
    "permuted": rng.permutation(32),
    "random": rng.integers(0, 1024, 32),
    "random_few": rng.integers(0, 48, 32),
}
PATTERNS = {
    f"{type}_{name}": Case(
        SOURCE.format(name=type + "s", type=type),
        *((1,), (32,), (np.int32(lanes), np.ones(1024, dtype), np.zeros(32, dtype)), {}),
    )
    for type, dtype in TYPES.items()
    for name, lanes in LANES.items()
}

# A compiler loads a value again only if it could have changed.
for name, pointer, body in [
    ("twice", "float*", "y[t] = x[t] * x[t];"),
    ("twice_volatile", "volatile float*", "y[t] = x[t] * x[t];"),
    ("after_a_store", "float*", "y[t] = x[t]; y[t + 32] = x[t];"),
    ("after_a_store_restrict", "float* __restrict__", "y[t] = x[t]; y[t + 32] = x[t];"),
    ("after_a_barrier", "float*", "float v = x[t]; __syncthreads(); y[t] = v + x[t];"),
    ("in_a_loop", "float*", "float v = 1; for (int k = 0; k < 9; k++) v *= x[t] + k; y[t] = v;"),
]:
    source = f"__global__ void {name}({pointer} x, float* y) {{ int t = threadIdx.x; {body} }}"
    PATTERNS[name] = Case(source, (1,), (32,), (np.ones(32, "f4"), np.zeros(64, "f4")), {})
