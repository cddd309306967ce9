"""Extracts a feature vector for each video, clip or frame."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from reelwright.data.checks.findings import print_findings
from reelwright.data.checks.overlap import find_overlaps, pack_fingerprints
from reelwright.data.checks.survey import Survey
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.loader.sampling_rate import require_motion
from reelwright.data.opening import Data
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.arrays.feature_file import SUFFIXES, write_feature_file
from reelwright.data.sources.dataset import Dataset, Example
from reelwright.data.splits.grouping import detect_groups
from reelwright.data.splits.split import split_name
from reelwright.io.errors import UsageError, refuse_bad_videos
from reelwright.io.files import PathLike
from reelwright.io.outputs import Outputs
from reelwright.io.progress import format_count, info
from reelwright.media.fingerprint import Fingerprint
from reelwright.media.video_source import hash_parts
from reelwright.runtime.seen_footage import SeenFootage
from reelwright.runtime.selection import Selection
from reelwright.tasks.as_trained import open_as_in_training
from reelwright.tasks.classify.config import FeaturesConfig, Per
from reelwright.tasks.classify.inference import Uint8Input
from reelwright.tasks.classify.layers import vectors_from
from reelwright.tasks.classify.models.base import Classifier
from reelwright.tasks.classify.video_views import VideoViews, jobs_for_rows
from reelwright.tasks.inputs import files_read
from reelwright.tasks.parallel.jobs import VideoJob, VideoResults
from reelwright.tasks.parallel.video_map import Command, VideoMap

if TYPE_CHECKING:
    from reelwright.tasks.classify.model import ClassifierModel


@dataclass(frozen=True)
class Features:
    """Feature vectors, with one row for each video, clip or frame.

    Attributes:
        features: The vectors, as float32 (rows, width).
        ids: The id of each row's video.
        labels: The labels of each row's video.
        videos: The number of each row's video, from 0, as int64 (rows,).
        starts: Where each row's clip begins, in seconds, or in frames if the video has no frame rate.

    Example:
        ```python
        found = model.features("videos/", per="clip")
        first_video = found.features[found.videos == 0]
        ```
    """

    features: NDArray[np.float32] = field(repr=False)
    ids: list[str] = field(repr=False)
    labels: list[tuple[str, ...]] = field(repr=False)
    videos: NDArray[np.int64] = field(repr=False)
    starts: NDArray[np.float64] = field(repr=False)

    def counts(self) -> dict[str, int]:
        """Return the numbers of videos and of vectors, and a vector's width."""
        return {"videos": int(self.videos[-1]) + 1, "vectors": len(self.features), "width": self.features.shape[1]}

    def __repr__(self) -> str:
        return f"<Features: {len(self.features):,} vectors of {self.features.shape[1]:,}>"


def extract_features(model: ClassifierModel, data: Data, out: PathLike | None, config: FeaturesConfig) -> Features:
    path = None if out is None else Path(out).expanduser()
    if path and path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"--out is {path}. End it in .npz or .h5, which hold the ids and labels too.")
    split = split_name(config.split) or "all"
    if config.per == "frame" and isinstance(model.module, Classifier) and not model.module.framewise:
        raise UsageError(
            f"{model.name} looks at motion, which one frame lacks. Give --per clip, or take a tsn- or lstm- model."
        )
    spec = model.clip_spec("`features`")
    if config.per == "frame" or (config.per == "clip" and not config.changed("clips", "overlap", "offset")):
        model = model.with_preprocessing(_consecutive(spec, config.per))
    source = open_as_in_training(data, config, model.record)
    outputs = Outputs("features file", files_read(model.folder, data, config, source), config.overwrite)
    with outputs.file(path).locked() if path else nullcontext() as target:
        seen_footage = SeenFootage.read(model.folder, "give a model that has it")
        selection = Selection(source, split, seen_footage)
        survey = model.pack(selection, config.skip_bad, pictures=False, ray=config.ray)
        work = feature_map(model, selection.data, survey, config.layer, config.per, Command(data, out, config))
        with work.running() as videos:
            found, survey = collect_features(videos, survey, config.skip_bad)
            fingerprints = _marked_fingerprints(survey, seen_footage)
            if target:
                examples = _with_groups(survey)
                write_feature_file(target, found.features, examples, found.videos, found.starts, fingerprints)
                count = format_count(len(found.features), "vector")
                info(f"Wrote {count} of {found.features.shape[1]:,} to {target}.")
    return found


def _consecutive(spec: Preprocessing, per: Per) -> Preprocessing:
    """Return the preprocessing whose clips or frames follow one another through the whole video."""
    sampling = spec.pace if per == "clip" else replace(spec.pace, frames=1)
    return replace(spec, sampling=sampling, views=replace(spec.views, clips=None, overlap=0, offset=None))


def feature_map(
    model: ClassifierModel, data: Dataset, survey: Pack, layer: str | None, per: Per, command: Command | None = None
) -> VideoMap:
    """Return the work on the videos of the data that its survey has. They are read as `predict` reads them."""
    spec = model.clip_spec("`features`")
    survey.require_pictures()
    if spec.rate_overridden:  # it is refused only if it suits none of the videos
        require_motion(survey, spec.sampling)
        model = model.with_preprocessing(replace(spec, rate_overridden=False))
    jobs = jobs_for_rows(model, data, survey, range(len(survey)))
    return VideoMap(model, partial(_Vectors, layer, per), jobs, "Features", command)


class _Vectors:
    def __init__(self, layer: str | None, per: Per, model: ClassifierModel) -> None:
        self._model = model
        self._per = per
        self._function = vectors_from(Uint8Input(model.module), layer)

    def __call__(self, job: VideoJob, stop: threading.Event) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Yield a video's vectors (rows, width), with the start of each."""
        spec = self._model.clip_spec("`features`")
        crops = spec.views.crops or 1
        views = VideoViews(self._model, job, stop)
        total = torch.zeros(1, dtype=torch.float64)
        count = 0
        rows = bytearray()  # one block, as small ones that outlive each batch would splinter the heap
        for batch in views:
            vectors = self._model.call(self._function, *batch).cpu()
            count += len(vectors)
            if self._per == "video":
                total = total + vectors.double().sum(0)
            else:
                rows += vectors.numpy().tobytes()
        if stop.is_set():
            return
        if self._per == "video":
            yield (total / count).float()[None].numpy(), np.zeros(1)
        else:
            clips = np.frombuffer(rows, np.float32).reshape(count // crops, crops, -1)
            yield clips.mean(1), _starts(spec, views.times, views.timed)


def _starts(spec: Preprocessing, times: NDArray[np.float64], timed: bool) -> NDArray[Any]:
    starts: list[Any] = spec.views.starts(spec.sampling, spec.sampling.clock(times, timed))
    if spec.sampling.segments:
        starts = [spec.sampling.at(start, times)[0] for start in starts]
    numbers = np.array(starts, np.int64)
    return times[numbers] if timed else numbers.astype(np.float64)


def collect_features(videos: Iterable[VideoResults], survey: Pack, skip_bad: bool) -> tuple[Features, Pack]:
    """Return the vectors, and the survey without any video that has gone bad since it was made."""
    parts: dict[int, tuple[NDArray[Any], NDArray[Any]]] = {}
    problems = []
    for row, video in enumerate(videos):
        for part in video:
            parts[row] = part
        problems += video.errors
    refuse_bad_videos(problems, len(parts), skip_bad)
    print_findings(problems)
    survey = survey.select(list(parts))
    vectors, starts = (np.concatenate(column) for column in zip(*parts.values(), strict=True))
    rows = np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts.values()])
    ids = survey.column("id")
    labels = list(map(tuple, survey.column("labels")))
    return Features(vectors, [ids[row] for row in rows], [labels[row] for row in rows], rows, starts), survey


def _marked_fingerprints(pack: Pack, seen_footage: SeenFootage) -> list[Fingerprint]:
    """Return the videos' fingerprints. Those that the model was trained on are marked, so that no score counts them."""
    fingerprints = pack_fingerprints(pack)
    if seen := find_overlaps(fingerprints, seen_footage.trained):
        info(
            f"The model was trained on {len(seen):,} of these {len(pack):,} {pack.noun}s. A features file marks them, "
            "so that a head can learn from them and is not scored on them."
        )
    return [replace(fingerprint, encoder_trained_on=row in seen) for row, fingerprint in enumerate(fingerprints)]


def _with_groups(pack: Pack) -> list[Example]:
    """Return the examples with groups for those that share footage or a scene, which features cannot show."""
    if None not in (named := pack.column("group")):
        return list(pack)
    groups = detect_groups(named, Survey(pack).similar)[1].tolist()
    names = {group: name for group, name in zip(groups, named, strict=True) if name}
    sizes = np.bincount(groups)
    for group, digest in zip(groups, pack.column("source_digest"), strict=True):
        if sizes[group] > 1:  # named by a member, as a number would name another group in another file
            names.setdefault(group, f"alike-{hash_parts(digest)[:8]}")
    return [replace(example, group=names.get(group)) for example, group in zip(pack, groups, strict=True)]
