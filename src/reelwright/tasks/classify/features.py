"""A vector for each video, clip or frame."""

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
from reelwright.data.splits.grouping import found_groups
from reelwright.data.splits.split import split_name
from reelwright.io.errors import UsageError
from reelwright.io.files import PathLike
from reelwright.io.outputs import OutputFile, Outputs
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
    """A row for each vector."""

    features: NDArray[np.float32] = field(repr=False)
    ids: list[str] = field(repr=False)
    labels: list[tuple[str, ...]] = field(repr=False)
    videos: NDArray[np.int64] = field(repr=False)
    """Each row's video, numbered from 0."""
    starts: NDArray[np.float64] = field(repr=False)
    """Where its clip begins: in seconds, or in frames if the video has no rate."""

    def counts(self) -> dict[str, int]:
        """Return the numbers of videos and of vectors, and a vector's width."""
        return {"videos": int(self.videos[-1]) + 1, "vectors": len(self.features), "width": self.features.shape[1]}

    def __repr__(self) -> str:
        return f"<Features: {len(self.features):,} vectors of {self.features.shape[1]:,}>"


def extract_features(model: ClassifierModel, data: Data, out: PathLike | None, config: FeaturesConfig) -> Features:
    path = features_path(out)
    split = split_name(config.split) or "all"
    if config.per == "frame" and isinstance(model.module, Classifier) and not model.module.framewise:
        raise UsageError(
            f"{model.name} looks at motion, which one frame lacks. Give --per clip, or take a tsn- or lstm- model."
        )
    placed = bool(config.changed("clips", "overlap", "offset"))
    model = model.with_preprocessing(covering(model.clip_spec("`features`"), config.per, placed))
    source = open_as_in_training(data, config, model.record)
    outputs = Outputs("features file", files_read(model.folder, data, config, source), config.overwrite)
    with outputs.file(path).locked() if path else nullcontext() as target:
        history = SeenFootage.read(model.folder, "give a model that has it")
        pack = model.pack(Selection(source, split, history), config.skip_bad)
        fingerprints = marked_fingerprints(pack, history)
        found = features_of(model, pack, config.layer, config.per)
        if target:
            write_features(target, found, pack, fingerprints)
    return found


def features_path(out: PathLike | None) -> Path | None:
    if out is None:
        return None
    if (target := Path(out).expanduser()).suffix.lower() not in SUFFIXES:
        raise UsageError(f"--out is {target}. End it in .npz or .h5, which hold the ids and labels too.")
    return target


def covering(reading: Preprocessing, per: Per, placed: bool) -> Preprocessing:
    """Unless the user has `placed` the clips, those that each get a vector follow one another through the video."""
    if per == "video" or (per == "clip" and placed):
        return reading
    sampling = reading.pace if per == "clip" else replace(reading.pace, frames=1)
    return replace(reading, sampling=sampling, views=replace(reading.views, clips=None, overlap=0, offset=None))


def features_of(model: ClassifierModel, pack: Pack, layer: str | None, per: Per) -> Features:
    reading = model.clip_spec("`features`")
    pack.require_pictures()
    function = vectors_from(Uint8Input(model.module), layer)
    crops = reading.views.crops or 1
    counts = np.array([len(reading.starts(pack, row)) for row in range(len(pack))])
    # Some videos at a time, so that the vectors of all their clips are never held only to be averaged.
    lots = (np.cumsum(counts) - counts) * crops // _VIEWS_AT_ONCE
    parts = []
    with (
        closing(reading.loader(pack, reading.batch_size, model.hardware.workers)) as loader,
        model.explaining_failures(),
    ):
        for rows in np.split(np.arange(len(pack)), np.flatnonzero(np.diff(lots)) + 1):
            title = f"Features from video {rows[0] + 1:,} on" if lots[-1] else "Features"
            views = run_inference(function, loader, reading.draws(pack, rows.tolist()), model.hardware, title)
            clips = views.unflatten(0, (-1, crops)).mean(1).numpy()
            own = counts[rows]
            if per == "video":
                clips = np.add.reduceat(clips, np.cumsum(own) - own) / own[:, None].astype(np.float32)
            parts.append(clips)
    vectors = np.concatenate(parts)
    if per == "video":
        videos = np.arange(len(pack))
        starts = np.zeros(len(pack))
    else:
        videos = np.repeat(np.arange(len(pack)), counts)
        starts = np.concatenate([_starts(reading, pack, row) for row in range(len(pack))])
    ids, labels = pack.column("id"), pack.column("labels")
    return Features(vectors, [ids[row] for row in videos], [tuple(labels[row]) for row in videos], videos, starts)


def _starts(reading: Preprocessing, pack: Pack, row: int) -> NDArray[Any]:
    times = pack.timestamps(row)
    numbers = np.array(
        [
            reading.sampling.at(start, times)[0] if reading.sampling.segments else start
            for start in reading.starts(pack, row)
        ],
        np.int64,
    )
    return times[numbers] if pack.is_timed(row) else numbers.astype(np.float64)


def marked_fingerprints(pack: Pack, history: SeenFootage) -> list[Fingerprint]:
    """Of the videos that get features. Those that the model was trained on are marked, so that no score counts them."""
    fingerprints = pack_fingerprints(pack)
    if seen := find_overlaps(fingerprints, history.trained):
        info(
            f"The model was trained on {len(seen):,} of these {len(pack):,} {pack.noun}s. "
            "A features file marks them, so "
            "that a head can learn from them and is not scored on them."
        )
    return [replace(fingerprint, encoder_trained_on=row in seen) for row, fingerprint in enumerate(fingerprints)]


def write_features(target: OutputFile, found: Features, pack: Pack, fingerprints: list[Fingerprint]) -> None:
    write_feature_file(target, found.features, _with_groups(pack), found.videos, found.starts, fingerprints)
    info(f"Wrote {format_count(len(found.features), 'vector')} of {found.features.shape[1]:,} to {target}.")


def _with_groups(pack: Pack) -> list[Example]:
    """Features do not show which videos share footage or a scene, so the file must say it."""
    if None not in (named := pack.column("group")):
        return list(pack)
    groups = found_groups(named, Survey(pack).similar)[1].tolist()
    names = {group: name for group, name in zip(groups, named, strict=True) if name}
    sizes = np.bincount(groups)
    for group, digest in zip(groups, pack.column("source_digest"), strict=True):
        if sizes[group] > 1:  # named by a member, as a number would name another group in another file
            names.setdefault(group, f"alike-{hash_parts(digest)[:8]}")
    return [replace(example, group=names.get(group)) for example, group in zip(pack, groups, strict=True)]
