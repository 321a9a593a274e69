"""Networks for 224×224 colour images. Parameters have torchvision's names, so its weights load."""

from collections.abc import Sequence

from dnnkit import nn


def alexnet(num_classes: int = 1000) -> nn.Sequential:
    """AlexNet, in the single-GPU form of Krizhevsky (2014)."""
    features = nn.Sequential(
        *(nn.Conv2d(3, 64, 11, stride=4, padding=2), nn.ReLU(), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(64, 192, 5, padding=2), nn.ReLU(), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(192, 384, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(384, 256, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(256, 256, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2)),
    )
    classifier = nn.Sequential(
        *(nn.Dropout(), nn.Linear(256 * 6 * 6, 4096), nn.ReLU()),
        *(nn.Dropout(), nn.Linear(4096, 4096), nn.ReLU()),
        nn.Linear(4096, num_classes),
    )
    return nn.Sequential(
        features=features,
        avgpool=nn.AdaptiveAvgPool2d(6),
        flatten=nn.Flatten(),
        classifier=classifier,
    )


def _conv(in_channels: int, out_channels: int, size: int, stride: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(in_channels, out_channels, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out")
    return conv


def _residual_block(channels: int, convs: Sequence[tuple[int, int, int]]) -> nn.Graph:
    """relu(x + convolutions(x)). Each of `convs` is (output channels, kernel size, stride)."""
    block = nn.Graph()
    y = skip = block.input()
    width, shrink = channels, 1
    for i, (out_channels, size, stride) in enumerate(convs, start=1):
        y = block.add(_conv(width, out_channels, size, stride), y, name=f"conv{i}")
        y = block.add(nn.BatchNorm2d(out_channels), y, name=f"bn{i}")
        if i < len(convs):
            y = block.add(nn.ReLU(), y, name=f"relu{i}")
        width, shrink = out_channels, shrink * stride
    if (width, shrink) != (channels, 1):
        projection = nn.Sequential(_conv(channels, width, 1, shrink), nn.BatchNorm2d(width))
        skip = block.add(projection, skip, name="downsample")
    block.output(block.add(nn.ReLU(), block.add(nn.Add(), y, skip, name="add"), name="relu"))
    return block


def _resnet(depths: Sequence[int], bottleneck: bool, num_classes: int) -> nn.Sequential:
    """Four stages (He et al., 2016). Each later one halves the size and doubles the channels."""
    layers: dict[str, nn.Layer] = {
        "conv1": _conv(3, 64, 7, stride=2),
        "bn1": nn.BatchNorm2d(64),
        "relu": nn.ReLU(),
        "maxpool": nn.MaxPool2d(3, 2, padding=1),
    }
    channels = 64
    for stage, depth in enumerate(depths):
        width, blocks = 64 * 2**stage, []
        for position in range(depth):
            stride = 2 if stage > 0 and position == 0 else 1
            if bottleneck:  # reduce the channels, convolve, and increase them again
                convs = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            else:
                convs = [(width, 3, stride), (width, 3, 1)]
            blocks.append(_residual_block(channels, convs))
            channels = convs[-1][0]
        layers[f"layer{stage + 1}"] = nn.Sequential(*blocks)
    return nn.Sequential(
        layers,
        avgpool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(channels, num_classes),
    )


def resnet18(num_classes: int = 1000) -> nn.Sequential:
    return _resnet((2, 2, 2, 2), False, num_classes)


def resnet34(num_classes: int = 1000) -> nn.Sequential:
    return _resnet((3, 4, 6, 3), False, num_classes)


def resnet50(num_classes: int = 1000) -> nn.Sequential:
    return _resnet((3, 4, 6, 3), True, num_classes)


def resnet101(num_classes: int = 1000) -> nn.Sequential:
    return _resnet((3, 4, 23, 3), True, num_classes)


def resnet152(num_classes: int = 1000) -> nn.Sequential:
    return _resnet((3, 8, 36, 3), True, num_classes)
