"""Decides whether Apple's GPU can be trusted with this PyTorch."""

import torch
from torch.torch_version import TorchVersion

from reelwright.config.types import Device
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import info

_MIN_TORCH_VERSION = "2.14"
"""Before it, MPS has wrong gradients for channels-last BatchNorm, and before 2.12 wrong results from attention."""


def mps_is_usable(wanted: Device) -> bool:
    """Check PyTorch's version. reelwright installs a correct one on a Mac, but another package may replace it."""
    if wanted not in ("auto", "mps") or not torch.backends.mps.is_available():
        return False
    if TorchVersion(torch.__version__) >= _MIN_TORCH_VERSION:
        return True
    cause = f"PyTorch {torch.__version__} computes wrongly on MPS"
    remedy = f'pip install --upgrade "torch>={_MIN_TORCH_VERSION}" torchvision'
    if wanted == "mps":
        raise ReelwrightError(f"--device is mps, and {cause}. Give --device cpu, or upgrade: {remedy}")
    info(f"{cause}, so the CPU is used. To use the GPU: {remedy}")
    return False
