"""Reads the JSON files of a transformers model, from a folder or from the Hugging Face Hub."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reelwright.encoders.weights.stored import download_failed
from reelwright.io.errors import ReelwrightError

PROCESSOR_FILES = ("video_preprocessor_config.json", "preprocessor_config.json", "processor_config.json")
XCLIP = "microsoft/xclip-base-patch32"
VJEPA2 = "facebook/vjepa2-vitl-fpc16-256-ssv2"
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def mean_and_std(processor: Mapping[str, Any]) -> tuple[list[float], list[float]]:
    """Folds the processor's rescaling, offset and normalisation into one mean and std for values from 0 to 1."""
    rescales = processor.get("do_rescale", True)
    gain = 255 * (processor.get("rescale_factor", 1 / 255) if rescales else 1)
    offset = float(rescales and processor.get("offset", False))
    statistics: Any = (
        IMAGENET | dict(processor) if processor.get("do_normalize", True) else {"image_mean": 0, "image_std": 1}
    )
    mean, std = (value if isinstance(value, list) else [value] * 3 for value in map(statistics.get, IMAGENET))
    return [(value + offset) / gain for value in mean], [value / gain for value in std]


def stored_description(config: Mapping[str, Any], processor: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what a run keeps to build the network again offline. It has its own classes, and takes no text."""
    return {
        "config": {key: value for key, value in config.items() if key not in ("id2label", "label2id")},
        "processor": processor.get("image_processor", processor),
    }


def read_first_json(source: str, *names: str) -> dict[str, Any] | None:
    """Reads the first of these files that the folder or the repository has."""
    for name in names:
        if Path(source).is_dir():
            path = Path(source, name)
        else:
            import huggingface_hub.errors

            try:
                path = Path(huggingface_hub.hf_hub_download(source, name))
            except Exception as error:  # the hub's client and its HTTP library each raise their own
                if name == "config.json" or not isinstance(error, huggingface_hub.errors.EntryNotFoundError):
                    raise download_failed(f"{source} on huggingface.co", error) from error
                continue
        if path.is_file():
            try:
                return dict(json.loads(path.read_text(encoding="utf-8")))
            except (OSError, TypeError, ValueError) as error:
                raise ReelwrightError(f"{path}: cannot be read ({error}). Save or fetch the model again.") from error
    return None
