"""What a segmenter trains on, and what it is scored on."""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass

from reelwright.config.settings import PackSettings
from reelwright.config.train_settings import TrainSettings
from reelwright.data.checks.findings import tell, video_findings
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.recordings import FrameRange, Packed, Recording, packed_recordings
from reelwright.data.splits.recordings import Division, Sides, fits_of
from reelwright.engine.leaks import LeakFilter, screen_fits
from reelwright.engine.unseen import unseen_division
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.progress import count_text, say
from reelwright.media.value_range import ValueRange
from reelwright.runtime.seen_footage import SeenFootage
from reelwright.tasks.classify.data import rows_of
from reelwright.tasks.segment.samples.annotated import PackedRange

_FEWEST_SCORED = 3
"""Annotated frames: the first is given, and the last is not scored."""
_HELD_SHARE, _GAP_SHARE = 0.2, 0.05


def annotated(stretch: FrameRange) -> PackedRange:
    item = stretch.recording
    assert isinstance(item, Packed)
    return PackedRange(item.pack, item.row, stretch.first, stretch.stop)


@dataclass(frozen=True)
class SegmentData:
    name: str
    pack: PackSettings
    division: Division
    fits: dict[str, Sides]
    """By name. The last one gives the model that is kept."""
    screening: LeakFilter[FrameRange]
    history: SeenFootage
    ids: list[int]
    findings: list[Problem]
    packed_at: float
    """By `time.monotonic`."""
    value_range: ValueRange | None

    @classmethod
    def of(cls, pack: Pack, val: Pack | None, settings: TrainSettings) -> "SegmentData":
        packed_at, survey = time.monotonic(), Survey(pack, val, quick=True)
        items = list({(item.name, item.split): item for item in packed_recordings(pack)}.values())
        if tests := [item for item in items if item.split == "test"]:
            say(f"The test split, {count_text(len(tests), 'video')}, is left for `reelwright eval`.")
        pool, held = ([item for item in items if item.split in splits] for splits in ((None, "train"), ("val",)))
        if val is not None:
            if held:
                say("--val is used in place of the data's own val split.")
            held = list(packed_recordings(val))
        tell(findings := video_findings(survey))
        if settings.folds and held:
            say("The folds are made from the train and val splits together.")
            pool, held = pool + held, []

        shows_objects, can_be_scored, ids = set[Recording](), set[Recording](), set[int]()
        for item in (*pool, *held):
            if (masks := item.pack[item.row].video_source.masks()) and masks.first_seen:
                shows_objects.add(item)
                can_be_scored.update([item] if masks.scored_frames else [])
                ids.update(masks.first_seen if item.pack is pack else ())
        if bare := [item for item in pool if item not in shows_objects]:
            say(
                f"{count_text(len(bare), 'video')} with no object in any mask will be left out, such as {bare[0].name}."
            )
        if not (pool := [item for item in pool if item in shows_objects]):
            raise ReelwrightError(
                f"{pack.name}: has no annotated videos to train on. Give data with a train split, or with none."
            )
        if held and can_be_scored.isdisjoint(held):
            say("No validation video has enough annotated frames to be scored, so training data is held out instead.")
        long, held = ([item for item in side if item in can_be_scored] for side in (pool, held))
        short = [FrameRange.whole(item) for item in pool if item not in can_be_scored]
        if held:
            division = Division(
                [Sides(*(list(map(FrameRange.whole, side)) for side in (long, held)))], "as it was given"
            )
        elif len(long) > 1:
            division = unseen_division(long, survey, settings)
        elif settings.folds:
            raise ReelwrightError(
                f"{pack.name}: --folds needs a video with {_FEWEST_SCORED} annotated frames or more for each fold, and "
                f"there {'is one' if long else 'are none'}. Leave it out."
            )
        else:
            division = _by_time(long)
        if settings.early_stop and not division.folds[0].val:
            raise ReelwrightError(
                f"{pack.name}: has too few annotated frames to hold any out, so --early-stop has nothing to watch. "
                "Give --val DATA, or leave it out."
            )
        fits = {name: Sides(sides.train + short, sides.val) for name, sides in fits_of(division).items()}
        given = (pack.select(rows_of(pack, "val")) if val is None else val) if held else None
        screened = screen_fits((val or pack).name, fits, settings.weights, given)
        return cls(pack.name, pack.settings, division, *screened, sorted(ids), findings, packed_at, pack.value_range)

    def digest(self) -> str:
        def identity(stretch: FrameRange) -> tuple[object, ...]:
            own = annotated(stretch)
            return stretch.recording.digest, own.pack.mask_digest(own.row), own.first, own.stop

        sides = [list(map(identity, side)) for fit in self.fits.values() for side in fit]
        return hashlib.sha256(json.dumps(sides).encode()).hexdigest()


def _by_time(one_or_none: Sequence[Recording]) -> Division:
    for item in one_or_none:
        numbers = annotated(FrameRange.whole(item)).numbers()
        held, gap = max(_FEWEST_SCORED, round(_HELD_SHARE * len(numbers))), int(_GAP_SHARE * len(numbers))
        if len(numbers) - held - gap >= _FEWEST_SCORED:
            sides = Sides([FrameRange(item, 0, numbers[-held - gap])], [FrameRange(item, numbers[-held], item.length)])
            caution = "The same objects and scene lie on both sides, so expect less on other videos."
            return Division(
                [sides], f"by time: the last {held:,} annotated frames of the one video are held out", caution
            )
    caution = "Too few frames are annotated to hold any out, so there is no score. --val DATA gives one."
    return Division([Sides(list(map(FrameRange.whole, one_or_none)), [])], "into training data alone", caution)
