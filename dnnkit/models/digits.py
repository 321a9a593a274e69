"""Small networks for 28×28 grey images, such as MNIST's."""

import itertools
from collections.abc import Callable, Sequence

from dnnkit import nn


def lenet(num_classes: int = 10) -> nn.Sequential:
    """LeNet-5 (LeCun et al., 1998), with ReLU and max pooling in place of tanh and averaging."""
    return nn.Sequential(
        conv1=nn.Conv2d(1, 6, 5, padding=2),
        relu1=nn.ReLU(),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(6, 16, 5),
        relu2=nn.ReLU(),
        pool2=nn.MaxPool2d(2),
        flatten=nn.Flatten(),
        fc1=nn.Linear(400, 120),
        relu3=nn.ReLU(),
        fc2=nn.Linear(120, 84),
        relu4=nn.ReLU(),
        fc3=nn.Linear(84, num_classes),
    )


def mlp(
    num_classes: int = 10,
    *,
    in_features: int = 784,
    hidden: Sequence[int] = (256, 128),
    activation: Callable[[], nn.Layer] = nn.ReLU,
    linear: Callable[[int, int], nn.Layer] = nn.Linear,
) -> nn.Sequential:
    """A multilayer perceptron. It flattens the image, so it ignores which pixels are adjacent."""
    layers: dict[str, nn.Layer] = {"flatten": nn.Flatten()}
    for depth, widths in enumerate(itertools.pairwise((in_features, *hidden, num_classes)), 1):
        layers[f"fc{depth}"] = linear(*widths)
        if depth <= len(hidden):
            layers[f"act{depth}"] = activation()
    return nn.Sequential(layers)


def autoencoder(code_size: int = 32) -> nn.Sequential:
    """Encode an image as `code_size` numbers, and decode them to pixels from 0 to 1."""
    encoder = nn.Sequential(
        nn.Conv2d(1, 16, 3, stride=2, padding=1),  # 14×14
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),  # 7×7
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, code_size),
    )
    decoder = nn.Sequential(
        nn.Linear(code_size, 32 * 7 * 7),
        nn.ReLU(),
        nn.Reshape(32, 7, 7),
        nn.ConvTranspose2d(32, 16, 4, stride=2, padding=1),  # 14×14
        nn.ReLU(),
        nn.ConvTranspose2d(16, 1, 4, stride=2, padding=1),  # 28×28
        nn.Sigmoid(),
    )
    return nn.Sequential(encoder=encoder, decoder=decoder)
