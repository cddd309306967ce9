"""What `predict` writes is a label list again, with its points and its overlaps."""

import pytest
from annotated_data import annotated, noise_video, timelines

from reelwright.data.input_files import InputFiles
from reelwright.media.video_source import VideoFile
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.outputs.writer import EventOutputs
from reelwright.tasks.timelines.events import Event

CLASSES = EventClasses(("walk", "=sit", "wave;nod", "clap"), ("walk", "=sit"), ("clap",))
EVENTS = [("walk", 0.5, 1.5), ("wave;nod", 1.0, 2.0), ("=sit", 1.5, 2.5), ("clap", 2.0, 2.0), ("walk", 3.0, 4.0)]


@pytest.mark.parametrize("pattern", ["events.csv", "*.eaf", "*.boris"])
def test_found_events_read_back_exactly(tmp_path, pattern):
    name = str(noise_video(tmp_path / "my videos/day.mp4", 0, frames=40))
    events = [Event(name, *row, 0.75, 1) for row in EVENTS]
    with EventOutputs(tmp_path / "out", InputFiles([]), False, CLASSES, ["elan", "boris"], None, [name]) as outputs:
        for event in events:
            outputs.add(name, event)
        outputs.finish(name, events, 4.0, VideoFile(name))
    [written] = (tmp_path / "out").glob(pattern)
    assert timelines(annotated(written)) == {"day": EVENTS}
