"""Networks for 32×32 colour images, such as CIFAR's."""

from dnnkit import nn


def _block(in_channels: int, out_channels: int, pool: bool = False) -> nn.Sequential:
    """Convolution, batch norm and ReLU. There is no bias, because batch norm would subtract it."""
    return nn.Sequential(
        conv=nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False),
        norm=nn.BatchNorm2d(out_channels),
        relu=nn.ReLU(),
        **({"pool": nn.MaxPool2d(2)} if pool else {}),
    )


def cifar_net(num_classes: int = 10) -> nn.Sequential:
    """Three narrow blocks. On a laptop, its accuracy rises within the first minute of training."""
    return nn.Sequential(
        block1=_block(3, 16, pool=True),
        block2=_block(16, 32, pool=True),
        block3=_block(32, 64, pool=True),
        flatten=nn.Flatten(),
        fc=nn.Linear(64 * 4 * 4, num_classes),
    )


def resnet9(num_classes: int = 10) -> nn.Sequential:
    """David Page's nine-layer residual network, made to reach 94% on CIFAR-10 quickly."""

    def residual(channels: int) -> nn.Residual:
        return nn.Residual(nn.Sequential(_block(channels, channels), _block(channels, channels)))

    return nn.Sequential(
        stem=_block(3, 64),
        block1=_block(64, 128, pool=True),
        res1=residual(128),
        block2=_block(128, 256, pool=True),
        block3=_block(256, 512, pool=True),
        res3=residual(512),
        pool=nn.MaxPool2d(4),
        flatten=nn.Flatten(),
        fc=nn.Linear(512, num_classes, bias=False),
        scale=nn.Scale(0.125),  # keeps the first logits small, so that a high rate is safe
    )
