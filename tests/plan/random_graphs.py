"""Random networks, rich in the patterns that fusion looks for and in near misses."""

import math

import numpy as np

import dnnkit as dk
from dnnkit import nn


class DoubledReLU(nn.ReLU):
    """A student's subclass, which a plan must not mistake for the ReLU that it can fuse."""

    def forward(self, x):
        assert x.flags.c_contiguous
        self.mask = x.astype("float32") > 0
        return x * self.mask * 2

    def backward(self, dy):
        return dy * self.mask * 2


def random_network(seed, image, student=False):
    rng, graph = np.random.default_rng(seed), nn.Graph()
    dk.seed(seed)
    nodes = [(graph.input(), (2, *image))]

    def add(layer, *others):
        sources = [nodes[-1], *others]
        if others and isinstance(layer, nn.Add) and rng.random() < 0.5:
            sources.reverse()
        shape = layer.output_shape(*(shape for _, shape in sources))
        nodes.append((graph.add(layer, *(node for node, _ in sources)), shape))

    def maybe(chance, layer):
        if rng.random() < chance:
            add(layer)

    channels = int(rng.choice([3, 6, 8, 16]))
    for block in range(3):
        kind = nn.ConvTranspose2d if rng.random() < 0.2 else nn.Conv2d
        add(kind(nodes[-1][1][1], channels, 3, padding=1, bias=rng.random() < 0.5))
        norm = nn.BatchNorm2d(channels, affine=rng.random() < 0.8)
        if norm.affine:
            nn.init.uniform_(norm.weight, -1, 2), nn.init.normal_(norm.bias, std=0.3)
        maybe(0.6, norm)
        alike = [other for other in nodes[:-1] if other[1] == nodes[-1][1]]
        if alike and rng.random() < 0.6:
            add(nn.Add() if rng.random() < 0.8 else nn.Concat(), alike[rng.integers(len(alike))])
        if student and block == 1:
            add(DoubledReLU())
        maybe(0.8, nn.ReLU() if rng.random() < 0.8 else nn.Tanh())
        pools = [nn.MaxPool2d(2), nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2)]
        maybe(0.5 * (min(nodes[-1][1][2:]) > 3), pools[rng.integers(4)])
    add(nn.Flatten())
    maybe(0.4, nn.Dropout(0.2))
    add(nn.Linear(math.prod(nodes[-1][1][1:]), 12))
    maybe(0.3, nn.BatchNorm1d(12))
    maybe(0.8, nn.ReLU())
    add(nn.Linear(12, 4, bias=rng.random() < 0.5))
    graph.output(nodes[-1][0])
    for parameter in list(graph.parameters().values())[:-1]:
        parameter.frozen = bool(rng.random() < 0.15)
    return graph
