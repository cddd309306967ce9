"""Loads trained models, and creates networks."""

import os
from pathlib import Path
from typing import Any

from torch import nn

from reelwright.api.resolving import task_of_model
from reelwright.config.base import require_valid
from reelwright.config.types import Device, Frames, Precision, Step, Width
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import PathLike
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.out_of_memory import guard_inference_memory
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import RunRecord
from reelwright.tasks import all_tasks, task_of_run
from reelwright.tasks.trained_model import TrainedModel


def load(
    run: PathLike,
    *,
    module: nn.Module | None = None,
    checkpoint: int | None = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> TrainedModel[Any]:
    """Load a trained model.

    Args:
        run: A run folder, a pretrained model's name, or a folder of masks to `evaluate`.
        module: For a run of your own module, an instance of it, which receives the weights.
        checkpoint: The step of weights that `keep_checkpoints` kept.
        device: By default CUDA, then MPS, then the CPU.
        precision: By default bf16 if the hardware has it, and int8 for encoders on a CPU.

    Returns:
        The task's trained model: a classifier, a finder of events, a forecaster or a segmenter.

    Example:
        ```python
        model = rw.load("runs/tricks")
        model.predict("new.mp4").label
        ```
    """
    require_valid(Step, checkpoint=checkpoint)
    folder = RunFolder(Path(run).expanduser())
    hardware = Hardware.detect(device, precision)
    memory_guard = guard_inference_memory(os.fspath(run), hardware.device, "take a smaller model")
    if folder.record_file.exists() or module is not None or checkpoint is not None:
        task = task_of_run(folder.finished(RunRecord).task, folder.record_file)
        with memory_guard:
            return task.model_class().from_run(task, folder, module, device, precision, checkpoint)
    name = os.fspath(run)
    owner = task_of_model(name)
    with memory_guard:
        for task in [owner] if owner else reversed(all_tasks()):  # the default task comes last, as it takes any name
            if model := task.load_published(name, hardware):
                return model
    raise ReelwrightError(f"{name}: has no weights to download. Train it, and give the run folder.")


def create_model(
    name: str | None = None,
    *,
    num_classes: int | None = None,
    pretrained: bool = True,
    weights: PathLike | None = None,
    context: int | None = None,
    horizon: int | None = None,
    channels: int | None = None,
) -> nn.Module:
    """Create a network for your own training loop.

    A classifier goes from float clips (B, T, C, H, W), RGB from 0 to 1, to logits (B, num_classes). A forecaster goes
    from (B, context, channels, H, W) to the frames that follow, and starts from random weights.

    Args:
        name: A name from `list_models`. By default motion-resnet18.
        num_classes: The number of a classifier's classes.
        pretrained: Start from the model's published weights, which are downloaded.
        weights: A file or a folder as for `train`, in place of the download.
        context: The number of frames that a forecaster takes. By default 10.
        horizon: The number of frames that it gives. By default 10.
        channels: The number of their channels. By default 1.

    Example:
        ```python
        network = rw.create_model("tsm-resnet18", num_classes=5)
        network(torch.rand(2, 8, 3, 224, 224)).shape  # (2, 5)
        ```
    """
    require_valid(Width, num_classes=num_classes, channels=channels)
    require_valid(Frames, context=context, horizon=horizon)
    options = {
        "num_classes": num_classes,
        "weights": weights,
        "context": context,
        "horizon": horizon,
        "channels": channels,
    }
    given = {key: value for key, value in options.items() if value is not None}
    return (task_of_model(name) or all_tasks()[0]).create_model(name, given | {"pretrained": pretrained})
