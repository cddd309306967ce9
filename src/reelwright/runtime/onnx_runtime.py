"""Imports ONNX Runtime, which by default reports its use to Microsoft."""

import os
from typing import Any


def onnx_runtime() -> Any:
    """Return the library, with its telemetry turned off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, on import
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime
