"""Compares each later run with the first, and says what the comparison rests on."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from reelwright.api.comparing.pairing import Pairing, pair_videos
from reelwright.api.comparing.result import Comparison, Difference, RunScore, Verdict
from reelwright.api.comparing.settings import differing_settings, setting_text
from reelwright.api.comparing.stored_run import StoredRun
from reelwright.data.checks.groups import groups_from_columns
from reelwright.io.errors import UsageError
from reelwright.io.files import PathLike
from reelwright.io.progress import format_count, format_list
from reelwright.runtime.paired_interval import MIN_DIFFERING_GROUPS, PairedDifference, paired_difference

_SAME_VIDEOS_REMEDY = "Train both on the same data with the same --seed or the same --val, or with --folds."
_MORE_GROUPS_REMEDY = "More groups would tell more: add recordings, or score all of them with --folds."


def compare(*runs: PathLike | Iterable[PathLike]) -> Comparison:
    """Compare finished runs of one task: their settings, and each later run's score with that of the first.

    Videos are paired by their content, and the interval counts groups of videos. No model is loaded.

    Args:
        runs: Two or more run folders, or a list of them. That of a trained model is its `run`.

    Returns:
        The settings that differ, each run's score, and the differences with their 95% intervals and verdicts.

    Example:
        ```python
        found = rw.compare("runs/a", "runs/b")
        found.differences[0].verdict  # "better", "worse", "cannot be told apart" or "not comparable"
        ```
    """
    places = list(_folders(runs))
    if len(places) < 2:
        raise UsageError(f"compare needs two runs or more, and got {len(places)}. Give each one's folder.")
    first, *later = stored = [StoredRun.read(place) for place in places]
    for run in later:
        if run.task is not first.task:
            raise UsageError(
                f"{run.name}: its task is {run.task.name}, and that of {first.name} is {first.task.name}. "
                "Give runs of one task."
            )
    return Comparison(
        first.task.name,
        tuple(map(_own_score, stored)),
        tuple(_difference(first, run) for run in later),
        *differing_settings(stored),
        headlines=tuple(run.metric for run in stored),
        noun=first.record.noun,
    )


def _folders(given: object) -> Iterator[PathLike]:
    if isinstance(given, str | os.PathLike):
        yield given
    elif isinstance(given, Iterable):
        for one in given:
            yield from _folders(one)
    else:
        raise UsageError(f"compare takes run folders, and got a {type(given).__name__}. For a model, give its `run`.")


def _own_score(run: StoredRun) -> RunScore:
    figures = run.figure(run.metric.key), run.figure(run.metric.baseline)
    return RunScore(run.name, run.metric.key, *figures, run.record.videos, tuple(run.record.cautions))


def _difference(first: StoredRun, run: StoredRun) -> Difference:
    pairing = pair_videos(first, run)
    both = len(pairing.pairs) + len(pairing.changed)
    found = Difference(
        run=run.name,
        verdict="not comparable",
        same_videos=len(first.videos) == len(run.videos) == both > 0,
        shared=len(pairing.pairs),
        only_first=len(first.videos) - both,
        only_this=len(run.videos) - both,
        changed=len(pairing.changed),
        notes=(),
    )
    if obstacles := tuple(_obstacles(first, run)):
        return replace(found, notes=obstacles)
    notes = list(_pairing_notes(first, run, pairing, found))
    if not pairing.pairs:
        return replace(found, notes=tuple(notes))
    sides = list(zip(*pairing.pairs, strict=True))
    # What either run holds to belong together does.
    groups = groups_from_columns(*([v.digest if v.group is None else v.group for v in side] for side in sides))
    paired = paired_difference(first.metric, [v.score for v in sides[0]], [v.score for v in sides[1]], groups)
    if not math.isfinite(paired.second - paired.first):  # as for mAP, if none of them has a label
        return replace(found, notes=(*notes, f"The shared {first.record.noun}s give no score. {_SAME_VIDEOS_REMEDY}"))
    return replace(
        found,
        verdict=_verdict(paired.interval, first.metric.lower_is_better),
        notes=(*notes, *_interval_notes(paired, first.record.noun)),
        groups=paired.groups,
        first_score=paired.first,
        score=paired.second,
        difference=paired.second - paired.first,
        interval=paired.interval,
    )


def _verdict(interval: tuple[float, float] | None, lower_is_better: bool) -> Verdict:
    if interval is None or interval[0] <= 0 <= interval[1]:
        return "cannot be told apart"
    return "better" if (interval[1] < 0) == lower_is_better else "worse"


def _obstacles(first: StoredRun, run: StoredRun) -> Iterator[str]:
    """Say why the two scores cannot be compared on any videos."""
    for one in (first, run):
        if not one.videos:
            yield f"There is no score for each video in {one.name}. Train it again with --val DATA or more videos."
    theirs = first.metric.conditions
    if differing := {name: value for name, value in run.metric.conditions.items() if value != theirs.get(name)}:
        causes = "; ".join(
            f"{name} {_brief(value)} against {_brief(theirs.get(name))}" for name, value in differing.items()
        )
        yield f"Its score does not mean the same as that of {first.name}: {causes}. Train both alike in this."


def _brief(value: object) -> str:
    return f"({format_list(value, 10)})" if isinstance(value, list) else setting_text(value)


def _pairing_notes(first: StoredRun, run: StoredRun, pairing: Pairing, found: Difference) -> Iterator[str]:
    noun = first.record.noun
    both = found.shared + found.changed
    if not both:
        yield (
            f"The runs were scored on different {noun}s: {len(first.videos):,} in {first.name} and "
            f"{len(run.videos):,} in this run, with none in both. So there is no paired interval. {_SAME_VIDEOS_REMEDY}"
        )
    elif not found.same_videos:
        yield (
            f"The runs were scored on different {noun}s: {both:,} in both, {found.only_first:,} only in {first.name} "
            f"and {found.only_this:,} only in this run. Only the shared ones are compared. {_SAME_VIDEOS_REMEDY}"
        )
    if pairing.changed:
        names = format_list([video.name for _, video in pairing.changed], 3)
        yield (
            f"Left out, as the two runs have other {' or '.join(pairing.changes())} for them: "
            f"{format_count(found.changed, noun)} ({names})."
        )
    if first.metric.average == "mean" and any(one.score.weight != other.score.weight for one, other in pairing.pairs):
        yield f"The runs scored different amounts of some {noun}s. Each counts by the smaller amount in both scores."
    if older := [one.name for one in (first, run) if not one.has_scores_file]:
        if pairing.by_name:
            yield f"The {noun}s are paired by name, as it is not stored which content had which score in {older[0]}."
        if pairing.pairs and len(older) == 1:
            yield f"The groups are those of the newer run, as {older[0]} did not store its own."
        elif len(pairing.pairs) > 1:
            yield (
                f"Neither run stored its groups, so each {noun} counts as independent. If some share a recording or "
                "a scene, the interval is too narrow. Train one of the runs again to get them."
            )


def _interval_notes(paired: PairedDifference, noun: str) -> Iterator[str]:
    if paired.groups == 1:
        yield f"The paired {noun}s are of one group, which gives no interval. {_MORE_GROUPS_REMEDY}"
    elif not paired.differing_groups:
        yield f"The runs have the same score on every group. They may still differ on other {noun}s."
    elif paired.differing_groups < MIN_DIFFERING_GROUPS:
        yield (
            f"The runs differ on only {format_count(paired.differing_groups, 'group')}, and it takes "
            f"{MIN_DIFFERING_GROUPS} to rule out chance. {_MORE_GROUPS_REMEDY}"
        )
