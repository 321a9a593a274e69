"""The four number formats. The half formats only store values: arithmetic is done in float32."""

from typing import Any

import ml_dtypes
import numpy as np

FLOAT64, FLOAT32, FLOAT16 = np.dtype("float64"), np.dtype("float32"), np.dtype("float16")
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = (FLOAT16, BFLOAT16)
FLOATS = (FLOAT64, FLOAT32, FLOAT16, BFLOAT16)

TOLERANCE = {FLOAT64: 1e-10, FLOAT32: 1e-4, FLOAT16: 4e-3, BFLOAT16: 3e-2}
"""The largest ‖result − exact‖ / ‖exact‖ that one correct operation may show."""


def resolve(dtype: Any) -> np.dtype:
    """One of the four formats, from its name, its type or its dtype."""
    for known in FLOATS:
        if known.name == dtype if isinstance(dtype, str) else known == dtype:
            return known
    names = ", ".join(known.name for known in FLOATS)
    raise ValueError(f"the number format must be one of {names}, not {dtype!r}")


def is_half(dtype: np.dtype) -> bool:
    return dtype in HALVES


def accumulator(dtype: np.dtype) -> np.dtype:
    """The format of sums, statistics and master weights for arrays of this format."""
    return FLOAT32 if is_half(dtype) else dtype
