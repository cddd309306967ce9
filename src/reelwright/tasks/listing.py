"""Lists the models from a file, so that it is instant. A test holds the file to the built networks.

After a change to the catalogue, `python -m reelwright.tasks.listing` writes the file again.
"""

import json
from pathlib import Path
from typing import Any

from reelwright.io.files import write_text
from reelwright.tasks import all_tasks

_FILE = Path(__file__).with_suffix(".jsonl")


def list_models() -> list[dict[str, Any]]:
    """Return a dict for each model that can be trained or loaded by name. This builds and downloads nothing.

    Its keys are `name`, `task`, `parameters`, `classes` (the number that the parameters are counted with) and
    `pretrained` (whether it has weights to download). BatchNorm's means and variances count as parameters, as in
    TensorFlow. A forecaster is counted for 10 grey frames to 10.

    Example:
        ```python
        [model["name"] for model in rw.list_models() if model["task"] == "forecast"]
        ```
    """
    return list(map(json.loads, _FILE.read_text(encoding="utf-8").splitlines()))


def count_models() -> list[dict[str, Any]]:
    """Return what the file must hold. This builds every model, which takes a quarter of a minute."""
    from reelwright.encoders.transfer import learnt_tensors

    return [
        {
            "name": model["name"],
            "task": task.name,
            "parameters": sum(tensor.numel() for tensor in learnt_tensors(model["network"]).values()),
            "classes": model.get("classes"),
            "pretrained": model["pretrained"],
        }
        for task in all_tasks()
        for model in task.count_models()
    ]


if __name__ == "__main__":
    write_text(_FILE, "".join(f"{json.dumps(model)}\n" for model in count_models()))
