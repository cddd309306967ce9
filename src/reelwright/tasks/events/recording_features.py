"""Gets the steps of annotated recordings, for training and scoring."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import torch
from torch import Tensor

from reelwright.data.annotations.recordings import AnnotatedRecording
from reelwright.encoders.features.catalogue import EncoderSet
from reelwright.io.progress import ProgressBar
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.events.extractor import StepExtractor
from reelwright.tasks.events.feature_rows import averaged_rows
from reelwright.tasks.events.features import CachedExtractor, VideoFeatures
from reelwright.tasks.events.file_steps import FileSteps
from reelwright.tasks.events.input_spec import StepSpec


class RecordingFeatures:
    """Reads videos as the data gave them, and not their pack, so that `train`, `eval` and `predict` see the same."""

    def __init__(self, encoders: EncoderSet | None, spec: StepSpec, hardware: Hardware, source: str) -> None:
        self._spec = spec
        self.cached = encoders and CachedExtractor(StepExtractor(encoders, hardware), spec, source)
        self._keys: dict[AnnotatedRecording, str] = {}

    def _key(self, item: AnnotatedRecording) -> str:
        assert self.cached
        if item not in self._keys:
            self._keys[item] = self.cached.video_key(item.footage, self._spec.pack)
        return self._keys[item]

    def missing_steps(self, items: Sequence[AnnotatedRecording], name: str) -> int:
        assert self.cached
        return sum(self.cached.missing_steps(self._key(item), name, self._spec.count(item.seconds)) for item in items)

    def progress(self, items: Sequence[AnnotatedRecording], title: str = "Features") -> ProgressBar:
        return ProgressBar(title, sum(self._spec.count(item.seconds) for item in items))

    def features(self, item: AnnotatedRecording, bar: ProgressBar) -> Iterator[Tensor]:
        """Yield a recording's features in pieces (steps, F)."""
        spec = self._spec
        video = self.cached and VideoFeatures(self.cached, item.footage, spec.pack, self._key(item))
        for piece in video.pieces() if video else averaged_rows(item.recording, spec):
            bar.advance(len(piece))
            yield piece
        if video:
            video.raise_fault()

    def planes(self, item: AnnotatedRecording, bar: ProgressBar) -> Iterator[Tensor]:
        """Yield a video's steps as the encoders take them, one at a time."""
        video = FileSteps(item.footage, self._spec, self._spec.pack)
        with closing(video.steps()) as steps:
            for planes in steps:
                bar.advance()
                yield torch.from_numpy(planes)[None]
        if video.fault:
            raise video.fault
