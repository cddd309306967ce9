"""Trains classifiers, finders of events, forecasters and segmenters on your own videos.

These names are the public interface. Each is imported on first use, so that `import reelwright` is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reelwright.api.comparing.compare import compare
    from reelwright.api.data import check, open_dataset, pack
    from reelwright.api.models import create_model, load
    from reelwright.api.show import show
    from reelwright.api.training import train
    from reelwright.data.loader.batches import clip_loader
    from reelwright.data.loader.clips import ClipDataset
    from reelwright.io.errors import ReelwrightError
    from reelwright.media.file_video import open_video
    from reelwright.tasks.listing import list_models

_HOMES = {
    "ClipDataset": "data.loader.clips",
    "ReelwrightError": "io.errors",
    "check": "api.data",
    "clip_loader": "data.loader.batches",
    "compare": "api.comparing.compare",
    "create_model": "api.models",
    "list_models": "tasks.listing",
    "load": "api.models",
    "open_dataset": "api.data",
    "open_video": "media.file_video",
    "pack": "api.data",
    "show": "api.show",
    "train": "api.training",
}

__all__ = [
    "ClipDataset",
    "ReelwrightError",
    "check",
    "clip_loader",
    "compare",
    "create_model",
    "list_models",
    "load",
    "open_dataset",
    "open_video",
    "pack",
    "show",
    "train",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'reelwright' has no attribute {name!r}")
    return getattr(importlib.import_module(f"reelwright.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
