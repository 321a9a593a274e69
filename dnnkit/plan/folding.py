"""Folding: in inference, batch norm is a fixed scale and shift, so it can move into the weights.

γ · (w ∗ x + b − mean) / σ + β  =  (w · γ/σ) ∗ x  +  (b − mean) · γ/σ + β
"""

from dnnkit import backend, nn
from dnnkit.nn.batch_norm import BatchNorm
from dnnkit.nn.conv import Conv, ConvTranspose
from dnnkit.plan.graph import PlanGraph


class Folding:
    """Gives a plan's convolution weights of its own, computed from the model's."""

    def __init__(self, conv: Conv, norm: BatchNorm) -> None:
        self.weight, self.bias, self.norm = conv.weight, conv.bias, norm
        conv.weight = self.folded_weight = nn.Parameter(conv.weight.data)
        conv.bias = self.folded_bias = nn.Parameter(norm.running_mean.data)

    def refresh(self) -> None:
        """Called before every pass, because the model may have been trained since the last."""
        w, norm = self.weight.data, self.norm
        gamma, beta = norm.gamma_and_beta(w)
        scale = gamma * (norm.running_var.data + norm.eps) ** -0.5
        bias = 0 if self.bias is None else self.bias.data
        per_filter = scale.reshape(-1, *(1,) * (w.ndim - 1))
        backend.namespace(w).multiply(w, per_filter, out=self.folded_weight.data)
        self.folded_bias.data[...] = (bias - norm.running_mean.data) * scale + beta


def fold_batch_norms(graph: PlanGraph) -> list[Folding]:
    foldings = []
    for node in list(graph.nodes):
        conv, reader = node.layer, graph.only_reader(node)
        if not (isinstance(conv, Conv) and reader and isinstance(reader.layer, BatchNorm)):
            continue
        if isinstance(conv, ConvTranspose):
            reader.note = "not folded: it follows a transposed convolution"
        elif reader.layer.per_activation or not reader.layer.track_running_stats:
            reader.note = "not folded: it has no fixed scale for each channel"
        else:
            foldings.append(Folding(conv, reader.layer))
            graph.merge([node, reader], conv).note = "batch norm is folded into the weights"
    return foldings
