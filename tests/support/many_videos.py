"""Distinct recordings in which the stored run for events finds some."""

from drawn import write_video
from paths import TESTS

import reelwright as rw


def recordings(folder, count, frames=24):
    """Each is another stretch of one drawn video, at 15 frames a second. The first is the longest, so it ends last."""
    with rw.open_video(TESTS / "formats/events.mp4") as video:
        pictures = list(video)
    for index in range(count):

        def draw(number, size, first=13 * index):
            return pictures[(first + number) % len(pictures)]

        write_video(folder / f"{index:02}.mp4", frames * (1 if index else 2), size=(32, 32), rate=15, draw=draw)
    return folder
