"""Puts the scores of events into words, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from reelwright.io.progress import format_count, format_list
from reelwright.io.tables import format_score
from reelwright.tasks.events.measures import F1_OVERLAPS, MAP_OVERLAPS

_NAMES_SHOWN = 5
_ONE_DECIMAL = ("edit", "false_alarms_per_hour")


class ScoreRow(NamedTuple):
    title: str
    score: str
    baseline: str
    answer: str
    """What the baseline answers, if it is one class or nothing."""


def counts_rows(metrics: Mapping[str, Any]) -> bool:
    """Tell whether times are numbers of rows, as no scored recording has a frame rate."""
    return bool(metrics["without_rate"]) and metrics["without_rate"] == metrics["recordings"]


def has_intervals(metrics: Mapping[str, Any]) -> bool:
    return not all(scores["point"] for scores in metrics["per_class"].values())


def tolerance_text(metrics: Mapping[str, Any]) -> str:
    tolerance = metrics["tolerance"]
    unit = ("row" if tolerance == 1 else "rows") if counts_rows(metrics) else "s"
    return f"{tolerance:g} {unit}"


def score_rows(metrics: Mapping[str, Any], detailed: bool) -> dict[str, ScoreRow]:
    """Return the scores that say something about these classes, by their keys. Overlaps say nothing of points."""
    titles: dict[str, str] = {}
    if has_intervals(metrics):
        titles |= {key: f"F1 at {overlap:.2f}" for key, overlap in F1_OVERLAPS.items()}
        titles["map"] = "mAP over 0.3 to 0.7"
        if detailed:
            titles |= {key: f"mAP at {overlap}" for key, overlap in MAP_OVERLAPS.items()}
        titles |= {"frame_accuracy": "Frame accuracy", "labelled_accuracy": "Accuracy on labelled time"}
    if "spotting_f1" in metrics:
        within = f"of points within {tolerance_text(metrics)}"
        titles |= {"spotting_f1": f"F1 {within}", "spotting_map": f"mAP {within}"}
    titles["edit"] = "Edit score, of 100"
    titles["false_alarms_per_hour"] = "False alarms " + ("in 3,600 rows" if counts_rows(metrics) else "an hour")
    return {
        key: ScoreRow(title, _figure(metrics, key), _figure(metrics["baseline"], key), _answer(metrics, key))
        for key, title in titles.items()
    }


def _figure(scores: Mapping[str, Any], key: str) -> str:
    return f"{scores[key]:,.1f}" if key in _ONE_DECIMAL else format_score(scores.get(key))


def _answer(metrics: Mapping[str, Any], key: str) -> str:
    answers = metrics["baseline"]["answers"]
    if key not in answers:
        return "regular guesses" if key.startswith("spotting") else "always every class"
    if (label := answers[key]) is None:
        return "no event"
    return f"regular guesses of {label}" if metrics["per_class"][label]["point"] else f"always {label}"


def counts_text(metrics: Mapping[str, Any]) -> str:
    return (
        f"{format_count(metrics['true_events'], 'true event')} and {metrics['found_events']:,} found: "
        f"{metrics['misses']:,} missed, and {format_count(metrics['false_alarms'], 'false alarm')}."
    )


def cautions(metrics: Mapping[str, Any]) -> list[str]:
    """Return the sentences that must stand beside these scores."""
    sentences = []
    if unknown := metrics["unknown_classes"]:
        names = format_list(list(map(repr, unknown)), _NAMES_SHOWN)
        missed = format_count(sum(metrics["per_class"][name]["count"] for name in unknown), "event")
        sentences.append(f"The model was not trained on {names}, so it misses {missed} for that reason alone.")
    if not metrics["true_events"]:
        sentences.append("The scored time has no true event, so F1 and mAP are 0 whatever the model finds.")
    if metrics["without_rate"]:
        sentences.append(
            f"With no frame rate in {format_count(metrics['without_rate'], 'recording')}, each row there counts as a "
            "second. --source-fps gives the rate."
        )
    return sentences
