"""Defines a run's score on each video, which `compare` pairs with another run's, and stores them in scores.npz."""

import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from reelwright.io.errors import ReelwrightError
from reelwright.io.files import atomic_path
from reelwright.runtime.run_folder import RunFolder

_DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error)
_IDENTITY = ("name", "footage", "digest", "group")


@dataclass(frozen=True)
class HeadlineMetric:
    """Describes the score by which a task's runs are compared."""

    key: str
    """Its key in the run's `metrics`."""
    baseline: str
    """The key of the trivial baseline's score. A dot leads into a nested table."""
    title: str = ""
    """Its name in print, if that is not the key."""
    baseline_title: str = "baseline"
    lower_is_better: bool = False
    is_fraction: bool = False
    """Whether it runs from 0 to 1."""
    average: Literal["mean", "ratio", "map"] = "mean"
    """How the videos' values give the score.

    A `mean` is weighted by how much of each video was scored. In a `ratio` of sums, such as F1, the weights are the
    denominators, and so depend on the model. `map` is the mean average precision.
    """
    conditions: Mapping[str, object] = field(default_factory=dict)
    """What two runs must share for their scores to mean the same, such as their classes."""


@dataclass(frozen=True)
class VideoScore:
    """One video's part in the headline metric."""

    value: float | NDArray[Any]
    """For `map`, an array (2, classes): the probabilities, and 1 for each true class."""
    weight: float = 1
    truth: Mapping[str, str] = field(default_factory=dict)
    """What the video was scored against, under plural nouns such as "labels". Only equal ones are paired."""


@dataclass(frozen=True)
class ScoredVideo:
    """A video's score with its identity. What a run did not store is None."""

    name: str
    score: VideoScore
    footage: str | None = None
    """The recording's digest with the interval of its frames, which is the same for a video and for its features."""
    digest: str | None = None
    """The digest of the example, as videos.json has it."""
    group: int | None = None
    """Videos with one number may fail together."""


def write_scores(run: RunFolder, videos: Sequence[ScoredVideo]) -> None:
    index = {name: [getattr(video, name) for video in videos] for name in _IDENTITY}
    index["truth"] = [video.score.truth for video in videos]
    with atomic_path(run.scores) as partial, partial.open("wb") as file:
        np.savez_compressed(
            file,
            index=np.frombuffer(json.dumps(index).encode(), np.uint8),
            values=np.array([video.score.value for video in videos], np.float64),
            weights=np.array([video.score.weight for video in videos], np.float64),
        )


def read_scores(run: RunFolder) -> list[ScoredVideo]:
    try:
        with run.scores.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
            index = json.loads(arrays["index"].tobytes())
            scores = map(VideoScore, arrays["values"], arrays["weights"], index["truth"])
        rows = zip(scores, *(index[name] for name in _IDENTITY), strict=True)
        return [ScoredVideo(name, score, *identity) for score, name, *identity in rows]
    except _DAMAGE as error:
        raise ReelwrightError(
            f"{run.path}: its {run.scores.name} is damaged. Restore the file, or delete it to compare by "
            f"{run.predictions.name}, which has no groups."
        ) from error
