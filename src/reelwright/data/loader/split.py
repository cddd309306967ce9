"""Selects the videos of `ClipDataset(split=...)`."""

from reelwright.data.checks.overlap import find_overlaps, pack_fingerprints
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.recordings import packed_recordings
from reelwright.data.sources.dataset import SPLIT_NAMES
from reelwright.data.splits.grouping import groups_for_split
from reelwright.data.splits.recordings import split_by_video
from reelwright.data.splits.split import distinct_rows
from reelwright.data.splits.stratified import hold_out, rarest_labels
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import format_count, info


def parse_split(split: str) -> str:
    if not isinstance(split, str) or split.lower() not in SPLIT_NAMES:
        raise UsageError(f'split is {split!r}. Give "train", "val" or "test", or leave it out for all the data.')
    return SPLIT_NAMES[split.lower()]


def select_split(pack: Pack, split: str, seed: int) -> Pack:
    """Select the split that the data names. If it names neither val nor test, split it as `train` does."""
    named = [name or "train" for name in pack.column("split")]
    if set(named) == {"train"} and split != "test":
        train, val = _automatic_split(pack, seed)
        return train if split == "train" else val
    if split not in named:
        remedy = f'Put its videos in a folder {split}/, or mark them "{split}" in a list\'s column `split`.'
        if split == "test":
            remedy += ' Or give split="val".'
        elif split == "val":
            remedy += ' Or split the rest automatically: rw.open_dataset(data).filter(lambda e: e.split != "test").'
        raise ReelwrightError(f"{pack.name}: names no {split} split. {remedy}")
    return pack.select([row for row, name in enumerate(named) if name == split])


def _automatic_split(pack: Pack, seed: int) -> tuple[Pack, Pack]:
    rows = distinct_rows(pack, range(len(pack))).tolist()
    if len(rows) < 2:
        raise ReelwrightError(f"{pack.name}: has too few videos to hold one out. Add videos, or leave out split=.")
    labels_differ = len(set(map(tuple, pack.column("labels")))) > 1
    train_rows, val_rows, method = (_split_by_class if labels_differ else _split_by_video)(pack, rows, seed)
    train = pack.select(train_rows)
    copies = find_overlaps(pack_fingerprints(pack.select(val_rows)), pack_fingerprints(train))
    # Where all the data repeats one piece of footage, no split could do better.
    val = pack.select([row for place, row in enumerate(val_rows) if place not in copies] or val_rows)
    info(
        f"{pack.name}: is split into {format_count(len(train), pack.noun)} for train and {len(val):,} for val, "
        f"{method}."
    )
    return train, val


def _split_by_class(pack: Pack, rows: list[int], seed: int) -> tuple[list[int], list[int], str]:
    rarest = rarest_labels(pack.select(rows).categorical("labels"), pack.classes)
    found = groups_for_split(Survey(pack, quick=True), rows, rarest, None)
    split = hold_out(rarest, found.groups, seed, found.copies)
    (fold,) = split.folds
    return [rows[place] for place in fold.train], [rows[place] for place in fold.val], split.method


def _split_by_video(pack: Pack, rows: list[int], seed: int) -> tuple[list[int], list[int], str]:
    recordings = list(packed_recordings(pack))
    row_of = {id(recordings[row]): row for row in rows}
    division = split_by_video([recordings[row] for row in rows], Survey(pack, quick=True), None, seed)
    train, val = ([row_of[id(frames.recording)] for frames in side] for side in division.folds[0])
    return train, val, division.method
