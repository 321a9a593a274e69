"""A model's weights alone, under PyTorch's names, so that both libraries can read them."""

from dnnkit import nn
from dnnkit._util.files import File, check_destination
from dnnkit.nn.layer import IncompatibleKeys
from dnnkit.training.checkpoints import checkpoint
from dnnkit.training.checkpoints.files import format_of, read_arrays, write_arrays


def save_weights(model: nn.Layer, path: File) -> None:
    """Write `model.state_dict()` as a file that `safetensors.torch.load_file` reads."""
    if check_destination(path, "safetensors").exists() and checkpoint.FORMAT in format_of(path):
        raise FileExistsError(
            f"cannot write {path}: it holds a whole checkpoint; choose another name"
        )
    write_arrays(path, model.state_dict(), {"format": "pt"})


def load_weights(model: nn.Layer, path: File, *, strict: bool = True) -> IncompatibleKeys:
    """Fill a model from a safetensors file: PyTorch's, `save_weights`'s, or a checkpoint.

    With `strict=False`, names that only one side has are left out, and are returned. If any array
    does not fit, nothing is changed.
    """
    arrays, metadata = read_arrays(path)
    if metadata.get("format") == checkpoint.FORMAT:
        checkpoint.verify(path, arrays, metadata)
        arrays = checkpoint.group(arrays, "model")
    if not arrays.keys() & model.state_dict().keys():
        raise ValueError(f"{path} has none of the model's names; it begins {sorted(arrays)[:3]}")
    try:
        return model.load_state_dict(arrays, strict)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
