"""Convolution: one problem, and the algorithms that compete to solve it.

Read problem.py and algorithm.py first, then direct.py and im2col.py.
"""

from dnnkit.kernels.conv.algorithm import Algorithm
from dnnkit.kernels.conv.cudnn import Cudnn
from dnnkit.kernels.conv.direct import Direct
from dnnkit.kernels.conv.direct_cuda import DirectThread, DirectTiled
from dnnkit.kernels.conv.fft import Fft
from dnnkit.kernels.conv.im2col import Im2col
from dnnkit.kernels.conv.im2col_rows import Im2colRows
from dnnkit.kernels.conv.implicit_gemm import ImplicitGemm
from dnnkit.kernels.conv.problem import DIRECTIONS, ConvProblem
from dnnkit.kernels.conv.winograd import Winograd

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
