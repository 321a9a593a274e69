"""Convolution: one problem, and the algorithms that compete to solve it.

Read problem.py and algorithm.py first, then direct.py and im2col.py.
"""

from dnnkit.ops.conv.algorithm import Algorithm
from dnnkit.ops.conv.cudnn import Cudnn
from dnnkit.ops.conv.direct import Direct
from dnnkit.ops.conv.direct_cuda import DirectThread, DirectTiled
from dnnkit.ops.conv.fft import Fft
from dnnkit.ops.conv.im2col import Im2col
from dnnkit.ops.conv.im2col_rows import Im2colRows
from dnnkit.ops.conv.implicit_gemm import ImplicitGemm
from dnnkit.ops.conv.problem import DIRECTIONS, ConvProblem
from dnnkit.ops.conv.winograd import Winograd

# The likely winners come first, so that a race knows early what time there is to beat.
BUILT_IN: tuple[Algorithm, ...] = (
    Cudnn(),
    ImplicitGemm(),
    Im2col(),
    Im2colRows(),
    DirectTiled(),
    Winograd(4),
    Winograd(2),
    DirectThread(),
    Fft(),
    Direct(),
)
