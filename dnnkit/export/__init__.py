"""Save models in formats that other programs can read."""

from dnnkit.export.onnx_file import export_onnx

__all__ = ["export_onnx"]
