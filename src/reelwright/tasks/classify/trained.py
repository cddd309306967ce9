"""A network with all that is needed to use it: from a run folder, or from published weights."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from reelwright.config.applicable import CLIPS, refuse_unused
from reelwright.config.clip_settings import ViewSettings
from reelwright.data.loader.preprocessing import ClipShape, InputSpec, Preprocessing, input_spec_from_dict, untimed_note
from reelwright.data.loader.views import Views
from reelwright.encoders.transfer import load_stored
from reelwright.engine.checkpoints import read_tensors
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import count_text, say, warn
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.out_of_memory import use_within_memory
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import building_from
from reelwright.tasks.as_trained import Described, as_in_training
from reelwright.tasks.classify.loss import Uint8Input
from reelwright.tasks.classify.models import catalogue
from reelwright.tasks.classify.models.movinet import refuse_hub_address


def with_weights(run: RunFolder, module: nn.Module | None, checkpoint: int | None) -> nn.Module:
    if checkpoint is not None and checkpoint not in (kept := run.kept_steps()):
        has = f"It has those of the steps {', '.join(map(str, kept))}." if kept else "Train with --keep-checkpoints N."
        raise ReelwrightError(f"{run.path}: has no checkpoint of step {checkpoint}. {has}")
    if module is None:
        raise ReelwrightError(
            f"{run.path}: was trained with your own module. Load it from Python: rw.load(run, module=...)."
        )
    weights = run.weights if checkpoint is None else run.kept_file(checkpoint)
    try:
        module.load_state_dict(read_tensors(weights)[0])
    except RuntimeError as error:
        raise ReelwrightError(f"{weights}: does not fit the module. Give the one it came from. {error}") from error
    return module


@dataclass(frozen=True)
class Trained:
    name: str
    network: Uint8Input
    classes: tuple[str, ...]
    """Empty for image weights, which give only features."""
    reading: InputSpec
    hardware: Hardware
    folder: RunFolder | None = None
    record: Mapping[str, Any] = field(default_factory=dict)
    shape: ClipShape | None = None

    @classmethod
    def from_run(
        cls, run: RunFolder, module: nn.Module | None, hardware: Hardware, checkpoint: int | None = None
    ) -> Self:
        record, shape = run.finished(), None
        with torch.random.fork_rng(devices=[]), building_from(run.description):
            reading = input_spec_from_dict(record["preprocessing"])
            if record["model"] is not None:
                entry = catalogue.find_model(record["model"], architecture=record["architecture"])
                module = entry.build(len(record["classes"])) if module is None else module
                shape = entry.defaults.clip
        network = Uint8Input(with_weights(run, module, checkpoint)).to(hardware.device).eval()
        return cls(str(run.path), network, tuple(record["classes"]), reading, hardware, run, record, shape)

    @classmethod
    def published(cls, name: str, hardware: Hardware) -> Self:
        refuse_hub_address(name)
        try:
            entry = catalogue.find_model(name, pretrained=True)
        except UsageError as error:
            raise ReelwrightError(
                f"{name}: is not a run folder. Give the folder that train's --out named, or a pretrained model's name."
                + ("" if Path(name).exists() or Path(name).parent.name else f" {error}")
            ) from None
        if entry.published is None:
            raise ReelwrightError(f"{name}: has no weights to download. Train it, and give the run folder.")
        stored = entry.published()
        classes = stored.classes or (entry.class_names() if entry.class_names else ())
        with torch.random.fork_rng(devices=[]):
            module = entry.build(len(classes) or 1)
        transfer = load_stored(module, stored)
        if classes and "head.linear.weight" not in transfer.loaded:
            raise ReelwrightError(
                f"{stored.source}: its head does not fit its {len(classes):,} class names. Fetch both again."
            )
        transfer.require_whole(with_head=bool(classes))
        transfer.tell()
        reading = Preprocessing.published(entry.published_clip or entry.defaults.clip)
        reading = reading if classes else replace(reading, views=Views())
        return cls(
            name, Uint8Input(module).to(hardware.device).eval(), classes, reading, hardware, shape=entry.defaults.clip
        )

    @property
    def multi_label(self) -> bool:
        return bool(self.record.get("multi_label"))

    def setting(self, name: str) -> Any:
        return self.record.get("settings", {}).get(name)

    def require_classes(self) -> None:
        if not self.classes:
            raise ReelwrightError(
                f"{self.name}: its published weights name no classes of videos. Train it on yours, or use it for "
                "`features` or `eval --method svm`."
            )

    def preprocessing(self, purpose: str) -> Preprocessing:
        if not isinstance(self.reading, Preprocessing):
            raise ReelwrightError(f"{self.name}: takes features, and {purpose} needs a model that takes pictures.")
        return self.reading

    def viewed(self, settings: ViewSettings) -> Self:
        settings.require_task("classify")
        reading = self.reading.changed_by(settings)
        if isinstance(reading, Preprocessing):
            refuse_unused(settings, CLIPS, segments=reading.sampling.segments)
        return replace(self, reading=reading)

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        shape, less = self.shape, "lower --frames or --size"
        if not isinstance(self.reading, Preprocessing):
            less = "give shorter sequences"
        elif shape and (shape.fixed_frames or shape.fixed_side):
            less = "take a smaller model"
        with (
            use_within_memory(self.name, self.hardware.device, less),
            catalogue.refusing_wrong_shapes(self.name, shape, self.reading) if shape else nullcontext(),
        ):
            yield

    def run(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        with torch.no_grad(), self.hardware.autocast(), self.explaining_failures():
            return function(*(tensor.to(self.hardware.device) for tensor in inputs))

    def as_in_training(self, settings: Described) -> Described:
        return as_in_training(settings, self.record)

    def tell_untimed(self, count: int) -> None:
        if not (count and isinstance(self.reading, Preprocessing) and self.reading.sampling.fps):
            return
        sampling = self.reading.sampling
        if sampling.source_fps:
            say(
                f"With no frame rate, {count_text(count, 'video')} will be taken to have the {sampling.source_fps:.4g} "
                f"fps of training, or to be one clip if no longer than {sampling.frames} frames. "
                "--source-fps gives one."
            )
        else:
            warn(f"the model takes {sampling}. {untimed_note(count)}")
