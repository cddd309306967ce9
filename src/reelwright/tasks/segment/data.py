"""Splits annotated videos into those that a segmenter trains on and those that it is scored on."""

from collections.abc import Sequence

from reelwright.data.checks.findings import print_findings, video_findings
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.recordings import FrameRange, PackedRecording, Recording, packed_recordings
from reelwright.data.splits.split import Fold, Split, assign_rows, rows_of
from reelwright.engine.partition import Partition, partition_recordings
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count, info
from reelwright.tasks.segment.config import SegmentTrainConfig
from reelwright.tasks.segment.samples.annotated import PackedRange

_MIN_ANNOTATED_FRAMES = 3
"""The annotated frames that a score needs, as the first is the prompt and the last is not scored."""
_VAL_SHARE = 0.2
_GAP_SHARE = 0.05


def annotated(frame_range: FrameRange) -> PackedRange:
    item = frame_range.recording
    assert isinstance(item, PackedRecording)
    return PackedRange(item.pack, item.row, frame_range.first, frame_range.stop)


def prepare(pack: Pack, val: Pack | None, config: SegmentTrainConfig) -> tuple[Partition[FrameRange], list[int]]:
    """Check and split the packed videos. Return the partition, and the ids of the objects in the data."""
    survey = Survey(pack, val, quick=True)
    pool, held = _assign(pack, val, config.folds)
    findings = video_findings(survey)
    print_findings(findings)
    objects, scorable = _read_objects([*pool, *held])
    ids = sorted({number for item in objects if item.pack is pack for number in objects[item]})
    pool = _drop_empty(pack.name, pool, objects)
    if held and scorable.isdisjoint(held):
        info("No validation video has enough annotated frames to be scored, so training data is held out instead.")
    long = [item for item in pool if item in scorable]
    held = [item for item in held if item in scorable]
    partition = partition_recordings(
        (val or pack).name,
        Fold(long, held),
        config,
        findings,
        survey,
        given=val or pack.select(rows_of(pack, "val")),
        split=None if held or len(long) > 1 else _split_single_video(pack.name, long, config),
        train_only=[item for item in pool if item not in scorable],
    )
    return partition, ids


def _assign(pack: Pack, val: Pack | None, folds: int | None) -> Fold[list[PackedRecording]]:
    items = list({(item.name, item.split): item for item in packed_recordings(pack)}.values())
    rows = assign_rows([item.split for item in items], "video", val is not None, folds)
    pool, held = ([items[row] for row in side] for side in rows)
    return Fold(pool, held if val is None else list(packed_recordings(val)))


def _read_objects(items: Sequence[PackedRecording]) -> tuple[dict[PackedRecording, list[int]], set[PackedRecording]]:
    """Return the object ids of each video that has any, and the videos that can be scored."""
    objects = {}
    scorable = set()
    for item in items:
        if (masks := item.pack[item.row].footage.masks()) and masks.first_seen:
            objects[item] = list(masks.first_seen)
            if masks.scored_frames:
                scorable.add(item)
    return objects, scorable


def _drop_empty(
    name: str, pool: list[PackedRecording], objects: dict[PackedRecording, list[int]]
) -> list[PackedRecording]:
    if empty := [item for item in pool if item not in objects]:
        count = format_count(len(empty), "video")
        info(f"{count} with no object in any mask will be left out, such as {empty[0].name}.")
    if len(empty) == len(pool):
        raise ReelwrightError(
            f"{name}: has no annotated videos to train on. Give data with a train split, or with none."
        )
    return [item for item in pool if item in objects]


def _split_single_video(
    name: str, one_or_none: Sequence[Recording], config: SegmentTrainConfig
) -> Split[list[FrameRange]]:
    """Split data in which at most one video can be scored."""
    if config.folds:
        raise ReelwrightError(
            f"{name}: --folds needs a video with {_MIN_ANNOTATED_FRAMES} annotated frames or more for each fold, and "
            f"there {'is one' if one_or_none else 'are none'}. Leave it out."
        )
    split = _by_time(one_or_none)
    if config.early_stop and not split.folds[0].val:
        raise ReelwrightError(
            f"{name}: has too few annotated frames to hold any out, so --early-stop has nothing to watch. "
            "Give --val DATA, or leave it out."
        )
    return split


def _by_time(one_or_none: Sequence[Recording]) -> Split[list[FrameRange]]:
    for item in one_or_none:
        numbers = annotated(FrameRange.whole(item)).numbers()
        held = max(_MIN_ANNOTATED_FRAMES, round(_VAL_SHARE * len(numbers)))
        gap = int(_GAP_SHARE * len(numbers))
        if len(numbers) - held - gap >= _MIN_ANNOTATED_FRAMES:
            sides = Fold([FrameRange(item, 0, numbers[-held - gap])], [FrameRange(item, numbers[-held], item.length)])
            caution = "The same objects and scene lie on both sides, so expect less on other videos."
            return Split([sides], f"by time: the last {held:,} annotated frames of the one video are held out", caution)
    caution = "Too few frames are annotated to hold any out, so there is no score. --val DATA gives one."
    return Split([Fold(list(map(FrameRange.whole, one_or_none)), [])], "into training data alone", caution)
