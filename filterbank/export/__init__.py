"""Files that run a layer, a model or a stream without this package. Nothing else imports ONNX."""

from .stream import export_stream
from .whole import export_layer, export_model

__all__ = ["export_layer", "export_model", "export_stream"]
