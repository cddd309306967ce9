"""Extracts a feature vector for each video, clip or frame."""

from __future__ import annotations

from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.checks.overlap import find_overlaps, pack_fingerprints
from reelwright.data.checks.survey import Survey
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.opening import Data
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.arrays.feature_file import SUFFIXES, write_feature_file
from reelwright.data.sources.dataset import Example
from reelwright.data.splits.grouping import detect_groups
from reelwright.data.splits.split import split_name
from reelwright.io.errors import UsageError
from reelwright.io.files import PathLike
from reelwright.io.outputs import Outputs
from reelwright.io.progress import format_count, info
from reelwright.media.fingerprint import Fingerprint
from reelwright.media.video_source import hash_parts
from reelwright.runtime.inference import run_inference
from reelwright.runtime.seen_footage import SeenFootage
from reelwright.runtime.selection import Selection
from reelwright.tasks.as_trained import open_as_in_training
from reelwright.tasks.classify.config import FeaturesConfig, Per
from reelwright.tasks.classify.inference import Uint8Input
from reelwright.tasks.classify.layers import vectors_from
from reelwright.tasks.classify.models.base import Classifier
from reelwright.tasks.inputs import files_read

if TYPE_CHECKING:
    from reelwright.tasks.classify.model import ClassifierModel


_VIEWS_AT_ONCE = 2**15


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
        pack = model.pack(Selection(source, split, seen_footage), config.skip_bad)
        fingerprints = _marked_fingerprints(pack, seen_footage)
        found = compute_features(model, pack, config.layer, config.per)
        if target:
            write_feature_file(target, found.features, _with_groups(pack), found.videos, found.starts, fingerprints)
            info(f"Wrote {format_count(len(found.features), 'vector')} of {found.features.shape[1]:,} to {target}.")
    return found


def _consecutive(spec: Preprocessing, per: Per) -> Preprocessing:
    """Return the preprocessing whose clips or frames follow one another through the whole video."""
    sampling = spec.pace if per == "clip" else replace(spec.pace, frames=1)
    return replace(spec, sampling=sampling, views=replace(spec.views, clips=None, overlap=0, offset=None))


def compute_features(model: ClassifierModel, pack: Pack, layer: str | None, per: Per) -> Features:
    spec = model.clip_spec("`features`")
    pack.require_pictures()
    function = vectors_from(Uint8Input(model.module), layer)
    crops = spec.views.crops or 1
    counts = np.array([len(spec.starts(pack, row)) for row in range(len(pack))])
    # Some videos at a time, so that the vectors of all their clips are never held only to be averaged.
    chunks = (np.cumsum(counts) - counts) * crops // _VIEWS_AT_ONCE
    parts = []
    with (
        closing(spec.loader(pack, spec.batch_size, model.hardware.workers)) as loader,
        model.explaining_failures(),
    ):
        for rows in np.split(np.arange(len(pack)), np.flatnonzero(np.diff(chunks)) + 1):
            title = f"Features from video {rows[0] + 1:,} on" if chunks[-1] else "Features"
            views = run_inference(function, loader, spec.view_keys(pack, rows.tolist()), model.hardware, title)
            clips = views.unflatten(0, (-1, crops)).mean(1).numpy()
            if per == "video":
                sizes = counts[rows]
                clips = np.add.reduceat(clips, np.cumsum(sizes) - sizes) / sizes[:, None].astype(np.float32)
            parts.append(clips)
    vectors = np.concatenate(parts)
    if per == "video":
        videos = np.arange(len(pack))
        starts = np.zeros(len(pack))
    else:
        videos = np.repeat(np.arange(len(pack)), counts)
        starts = np.concatenate([_starts(spec, pack, row) for row in range(len(pack))])
    ids = pack.column("id")
    labels = pack.column("labels")
    return Features(vectors, [ids[row] for row in videos], [tuple(labels[row]) for row in videos], videos, starts)


def _starts(spec: Preprocessing, pack: Pack, row: int) -> NDArray[Any]:
    times = pack.timestamps(row)
    starts: list[Any] = spec.starts(pack, row)
    if spec.sampling.segments:
        starts = [spec.sampling.at(start, times)[0] for start in starts]
    numbers = np.array(starts, np.int64)
    return times[numbers] if pack.is_timed(row) else numbers.astype(np.float64)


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
