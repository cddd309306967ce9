"""The scorer of events and its report, on recordings whose found events are given."""

import base64
import io
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from drawn import number_of, write_video
from PIL import Image, ImageSequence

import reelwright as rw
from reelwright.data.annotations.opening import open_annotated
from reelwright.data.annotations.recordings import AnnotatedRecording, Annotation
from reelwright.data.packs.recordings import ArrayRecording, FrameRange
from reelwright.engine.job import Outcome
from reelwright.io.errors import ReelwrightError
from reelwright.runtime.paired_interval import paired_difference
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.comparing import headline_metric
from reelwright.tasks.events.report import report_sections
from reelwright.tasks.events.scorer import EventScorer
from reelwright.tasks.timelines.events import Event

CLASSES = EventClasses(("a", "<b>"), ("a", "<b>"))


def scored(*cases, classes=CLASSES, fps=2, length=200, size=(64, 96), video=None):
    """Each case is the true events, the found ones, and any unreviewed periods."""
    annotated, results = {}, {}
    for number, (truth, found, *unreviewed) in enumerate(cases):
        blank = ArrayRecording(name="", length=length, size=size, channels=3, fps=fps, footage=None)
        recording = replace(video.recording if video else blank, name=f"day/<i>{number}.mp4")
        events = [Annotation(*one) for one in truth]
        annotated[recording] = AnnotatedRecording(
            recording, video and video.footage, length / (fps or 1), events, unreviewed
        )
        results[FrameRange.whole(recording)] = [Event(recording.name, *one, 0.8, 0.9) for one in found]
    return EventScorer(annotated, classes, 1.0), results


def report(scorer, results):
    record = SimpleNamespace(metrics=scorer.metrics(results), cautions=[])
    return str(report_sections(Outcome(record, results, {}, b""), scorer))


RIGHT = [("a", 0, 10)], [("a", 0, 9)]
MIXED = [("a", 0, 10), ("a", 20, 30), ("<b>", 40, 42)], [("a", 0, 10), ("a", 20, 23), ("<b>", 80, 82)], (90, 100)


@pytest.mark.parametrize("results", [[], [[], []], [[Event("é", "a", 1.5, 2, np.float32(0.5), 1)], []]])
def test_results_survive_a_checkpoint(results):
    scorer, _ = scored()
    tensors = scorer.to_tensors(results)
    assert tensors
    assert scorer.from_tensors(tensors) == results


def test_a_block_is_scored_by_itself():
    scorer, results = scored(MIXED)
    ((whole, found),) = results.items()
    metrics = scorer.metrics({FrameRange(whole.recording, 10, 30): found})
    assert (metrics["seconds"], metrics["true_events"], metrics["f1_at_50"]) == (10, 1, 1)
    with pytest.raises(ReelwrightError, match="was reviewed"):
        scorer.require_scores(scorer.metrics({FrameRange(whole.recording, 180, 200): found}))


def test_the_table_and_the_text():
    scorer, results = scored(MIXED)
    assert [row[1:] for row in scorer.table(results)[1]] == [
        ["a", 0, 10, 0.8, 1, 0, 0, 10],
        ["a", 20, 23, 0.8, 0, 0, 20, 30],
        ["<b>", 80, 82, 0.8, 0, 1, "", ""],
    ]
    metrics = scorer.metrics(results)
    assert scorer.headline(metrics) == "F1 0.667 at 0.25 and 0.333 at 0.50"
    text = scorer.format(metrics, detailed=False)
    assert re.search(r"F1 at 0.10 +0.667 +0.500 +always a\n", text)
    assert re.search(r"False alarms an hour +40.0 +0.0 +no event", text)


def test_rows_are_not_called_seconds_and_unknown_classes_are_named():
    points = EventClasses(("p",), (), ("p",))
    scorer, results = scored(([("p", 5, 5), ("q", 9, 9)], [("p", 6, 6)]), classes=points, fps=None, size=(1, 1))
    for text in (scorer.format(scorer.metrics(results), detailed=True), report(scorer, results)):
        assert all(words in text for words in ("within 1 row", "in 3,600 rows", "was not trained on"))
        assert not any(words in text for words in ("an hour", "Frame accuracy", "image/webp"))


def test_compare_gets_the_pooled_f1():
    scorer, results = scored(RIGHT, MIXED, ([], []))
    videos = [scorer.video_score(*pair) for pair in results.items()]
    nothing = [scorer.video_score(item, []) for item in results]
    metric = headline_metric({"classes": vars(CLASSES), "settings": {"tolerance": 1.0}})
    difference = paired_difference(metric, nothing, videos, np.arange(3))
    assert (difference.first, difference.second) == (0, scorer.metrics(results)[metric.key]) == (0, 0.5)
    assert videos[0].truth == nothing[0].truth != videos[1].truth


def test_the_report_shows_the_worst_first_and_plays_its_mistakes(tmp_path):
    write_video(tmp_path / "a.mp4", frames=200, rate=2)
    (video,) = open_annotated(rw.open_dataset(tmp_path), False).items
    page = report(*scored(RIGHT, MIXED, video=video))
    assert page.index("&lt;i&gt;1.mp4") < page.index("&lt;i&gt;0.mp4")
    assert "<i>" not in page
    assert "<b></" not in page
    assert re.search(r'url\(#hatch\)" d="M810 0H900', page)
    clips = [Image.open(io.BytesIO(base64.b64decode(data))) for data in re.findall(r'webp;base64,([^"]+)', page)]
    shown = [{number_of(np.asarray(one.convert("RGB"))) for one in ImageSequence.Iterator(clip)} for clip in clips]
    assert shown == [{80, 81, 82, 83}, {160, 161, 162, 163}]
    (tmp_path / "a.mp4").unlink()
    assert "image/webp" not in report(*scored(RIGHT, MIXED, video=video))


def test_the_report_stays_small():
    truth = [("a", start, start + 4) for start in range(0, 36_000, 12)]
    page = report(*scored((truth, truth[::2]), *[RIGHT] * 100, fps=1, length=36_000, size=(1, 1)))
    assert len(page) < 150_000
    assert "These are 20 of 101" in page
    assert page.count("enlarged") == 1
