"""Gives a segmenter's scores in numbers and words."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reelwright.engine.evaluator import Metrics, Scorer
from reelwright.io.errors import ReelwrightError
from reelwright.io.tables import format_score, format_table
from reelwright.runtime.video_scores import VideoScore
from reelwright.tasks.segment.comparing import video_score
from reelwright.tasks.segment.metrics import METRICS, PROTOCOL, VideoScores, compute_metrics
from reelwright.tasks.segment.scoring import drop_extra_pictures

TITLES = {"jf": "J&F", "j": "J, region overlap", "f": "F, boundary accuracy"}
_TABLES = ("frames", "objects", "values")
_MAX_OBJECTS = 20
_MAX_REASONS = 5


@dataclass
class MaskScorer(Scorer[Any, VideoScores]):
    name: str
    """The name of the data."""
    adaptation: str = ""
    """Words that end the protocol, if the model was adapted to each video."""

    def metrics(self, results: Mapping[Any, VideoScores]) -> Metrics:
        return compute_metrics(list(results.values()))

    def is_scored(self, result: VideoScores) -> bool:
        return bool(result.scored)

    def video_score(self, item: Any, result: VideoScores) -> VideoScore:
        packed = item.recording  # only a run stores these, and it scores ranges of packed videos
        return video_score(compute_metrics([result])["per_object"], packed.pack.mask_digest(packed.row))

    def require_scores(self, metrics: Metrics) -> None:
        if not metrics["objects"]:
            reasons = "".join(f"\n  {unscored_text(entry)}" for entry in metrics["unscored"][:_MAX_REASONS])
            raise ReelwrightError(
                f"{self.name}: has nothing to score:{reasons}\nAn object needs masks in three frames. For data with "
                "only first masks, `predict` writes the others. --split chooses other videos."
            )

    def headline(self, metrics: Metrics) -> str:
        if metrics["jf"] is None:
            return ""
        scores = "J&F {jf:.3f}, J {j:.3f}, F {f:.3f}".format(**metrics)
        return f"{scores}, against a J&F of {metrics['repeat_first']['jf']:.3f} for repeating"

    def protocol(self, metrics: Metrics) -> str:
        return PROTOCOL + self.adaptation

    def table(self, results: Mapping[Any, VideoScores]) -> tuple[list[str], list[list[object]]]:
        columns = ["object", "first_frame", "frames"]
        header = ["path", *columns, *METRICS, *(f"repeat_first_{name}" for name in METRICS[:3])]
        rows = []
        for row in self.metrics(results)["per_object"]:
            scores = [*map(row.get, METRICS), *row["repeat_first"].values()]
            rows.append([row["video"], *map(row.get, columns), *(f"{score:.6f}" for score in scores)])
        return header, rows

    def format(self, metrics: Metrics, detailed: bool) -> str:
        lines = _format_objects(metrics) if metrics["per_object"] else []
        lines += [f"Not scored: {unscored_text(entry)}." for entry in metrics["unscored"][:_MAX_OBJECTS]]
        more = len(metrics["unscored"]) - _MAX_OBJECTS
        if more > 0:
            lines.append(f"Nor were {more:,} more; --json gives all.")
        return "\n".join(lines)

    def to_tensors(self, results: Sequence[VideoScores]) -> dict[str, Tensor]:
        videos = drop_extra_pictures(results)
        notes = [
            {
                "name": video.name,
                "given": list(video.first_frames.items()),
                "rows": len(video.frames),
                "has_void": video.has_void,
                "pictures": [(frame, len(picture)) for frame, picture in video.pictures.items()],
            }
            for video in videos
        ]
        pictures = b"".join(picture for video in videos for picture in video.pictures.values())
        arrays = {name: np.concatenate([getattr(video, name) for video in videos]) for name in _TABLES}
        arrays["notes"] = np.frombuffer(json.dumps(notes).encode(), np.uint8)
        arrays["jpegs"] = np.frombuffer(pictures, np.uint8)
        return {name: torch.tensor(array) for name, array in arrays.items()}

    def from_tensors(self, tensors: Mapping[str, Tensor]) -> list[VideoScores]:
        videos = []
        row = 0
        jpegs = io.BytesIO(tensors["jpegs"].numpy().tobytes())
        for note in json.loads(tensors["notes"].numpy().tobytes()):
            frames, objects, values = (tensors[name][row : row + note["rows"]].numpy() for name in _TABLES)
            pictures = {frame: jpegs.read(length) for frame, length in note["pictures"]}
            videos.append(
                VideoScores(note["name"], dict(note["given"]), frames, objects, values, note["has_void"], pictures)
            )
            row += note["rows"]
        return videos


def _format_objects(metrics: Metrics) -> list[str]:
    overall = [["", "Model", "Repeat first", "Recall", "Decay"]]
    for name, title in TITLES.items():
        more = [metrics[key] for key in (f"{name}_recall", f"{name}_decay") if key in metrics]
        overall.append([title, *map(format_score, [metrics[name], metrics["repeat_first"][name], *more])])
    objects = metrics["per_object"]
    worst = [["Video", "Object", "J&F", "J", "F", "Repeat first"]]
    for row in sorted(objects, key=lambda row: row["jf"])[:_MAX_OBJECTS]:
        scores = [*map(row.get, TITLES), row["repeat_first"]["jf"]]
        worst.append([row["video"], str(row["object"]), *map(format_score, scores)])
    lines = [format_table(overall), "", format_table(worst)]
    if len(objects) > _MAX_OBJECTS:
        lines.append(f"These are the {_MAX_OBJECTS} lowest of {len(objects):,} objects; --json gives all.")
    return [*lines, "", f"{verdict(metrics)} {void_note(metrics)}".rstrip()]


def verdict(scores: Mapping[str, Any]) -> str:
    if scores["jf"] is None:
        return "Nothing was scored."
    gain = scores["jf"] - scores["repeat_first"]["jf"]
    if gain <= 0:
        return "The masks do not beat repeating the first one."
    return f"J&F is {gain:.3f} higher than that of repeating the first mask."


def void_note(scores: Mapping[str, Any]) -> str:
    if "void_as_background" not in scores:
        return ""
    text = "J&F is {jf:.3f}, J {j:.3f} and F {f:.3f}".format(**scores["void_as_background"])
    return f"Void pixels are left out. With them as background, as in DAVIS's own tool, {text}."


def unscored_text(entry: Mapping[str, Any]) -> str:
    return entry["video"] + (f", object {entry['object']}" if entry["object"] else "") + f": {entry['reason']}"
