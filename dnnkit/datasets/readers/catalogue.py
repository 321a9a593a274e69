"""The standard data sets: their classes, their usual folder names, and their mirrors."""

# A hash stays on one line with the name of its file.
# ruff: noqa: E501

from dataclasses import dataclass

from dnnkit.datasets.readers import cifar
from dnnkit.datasets.readers.download import Mirror


@dataclass(frozen=True, kw_only=True)
class StandardSet:
    name: str  # of its function, and of the folder that it is downloaded to
    title: str
    classes: tuple[str, ...]
    mirrors: tuple[Mirror, ...]
    places: tuple[str, ...]  # the names that publishers and other tools give its folder or archive
    batches: cifar.Format | None = None  # None for IDX files
    first_labels: tuple[int, ...] = ()  # to tell apart sets whose files have the same names


_KERAS = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
_TORONTO = "https://www.cs.toronto.edu/~kriz/"
_PYTORCH = "https://ossci-datasets.s3.amazonaws.com/mnist/"

_MNIST_IDX = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
_MNIST_NPZ = {"mnist.npz": "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"}
_FASHION_IDX = {
    "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
}
_CIFAR10_TAR = {
    "cifar-10-python.tar.gz": "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"
}
_CIFAR100_TAR = {
    "cifar-100-python.tar.gz": "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7"
}

_FASHION_CLASSES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"
_CIFAR10_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
_CIFAR100_CLASSES = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle
    bowl boy bridge bus butterfly camel can castle caterpillar cattle
    chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur
    dolphin elephant flatfish forest fox girl hamster house kangaroo keyboard
    lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain
    mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree
    plain plate poppy porcupine possum rabbit raccoon ray road rocket
    rose sea seal shark shrew skunk skyscraper snail snake spider
    squirrel streetcar sunflower sweet_pepper table tank telephone television tiger tractor
    train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""

MNIST = StandardSet(
    name="mnist",
    title="MNIST",
    classes=tuple("0123456789"),
    mirrors=(Mirror(_PYTORCH, _MNIST_IDX), Mirror(_KERAS, _MNIST_NPZ)),
    places=("MNIST/raw", "MNIST", "raw", "mnist.npz"),
    first_labels=(5, 0, 4, 1, 9, 2, 1, 3, 1, 4),
)

FASHION_MNIST = StandardSet(
    name="fashion_mnist",
    title="Fashion-MNIST",
    classes=tuple(_FASHION_CLASSES.split(",")),
    mirrors=(Mirror(_KERAS, _FASHION_IDX),),
    places=("fashion-mnist", "FashionMNIST/raw", "FashionMNIST", "raw"),
    first_labels=(9, 0, 0, 3, 0, 2, 7, 2, 5, 5),
)


def _cifar(classes: str, files: dict[str, str], batches: cifar.Format, *names: str) -> StandardSet:
    """`names` are the folders of the binary and of the pickled batches."""
    count = len(classes.split())
    archives = (f"cifar-{count}-binary", f"cifar-{count}-python", names[1])
    return StandardSet(
        name=f"cifar{count}",
        title=f"CIFAR-{count}",
        classes=tuple(classes.split()),
        mirrors=(Mirror(_KERAS, files), Mirror(_TORONTO, files)),
        places=(*names, f"{names[1]}-target/{names[1]}", *(f"{a}.tar.gz" for a in archives)),
        batches=batches,
    )


CIFAR10 = _cifar(
    _CIFAR10_CLASSES, _CIFAR10_TAR, cifar.CIFAR10, "cifar-10-batches-bin", "cifar-10-batches-py"
)
CIFAR100 = _cifar(
    _CIFAR100_CLASSES, _CIFAR100_TAR, cifar.CIFAR100, "cifar-100-binary", "cifar-100-python"
)
