"""Takes the manual's pictures of the review page, on drawn videos that this script labels from their truth.

    python examples/draw_review.py docs/pictures

It needs the `dev` extra and Chromium.
"""

import argparse
import io
import random
import sys
import tempfile
from pathlib import Path

from PIL import Image

from reelwright.data.sources.drawn_events import draw_event_recordings
from reelwright.data.sources.moving_shapes import DIRECTIONS, draw_moving_shapes

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from reviewing import Server, chromium, make_class, press, tab

LABELLED = 20


def save(page, file):
    page.wait_for_timeout(2500)
    Image.open(io.BytesIO(page.screenshot())).save(file, quality=90, method=6)


def learn(page, server):
    press(page, "l")
    page.locator(".score").wait_for(timeout=0)
    server.wait_until_idle()


def clips(browser, home, file):
    draw_moving_shapes(home / "drawn", videos_a_class=30, size=96)
    videos = sorted((home / "drawn").rglob("*.mp4"))
    random.Random(0).shuffle(videos)
    (home / "shapes").mkdir()
    truth = {
        video.rename(home / "shapes" / f"clip{n:03}.mp4").name: video.parent.name for n, video in enumerate(videos)
    }
    with Server("review", "shapes", "--out", "labels.csv", cwd=home) as server, tab(browser, server) as page:
        for name in DIRECTIONS:
            make_class(page, name)
        server.wait_until_idle()
        page.wait_for_timeout(2000)
        press(page, "w")
        for _ in range(LABELLED):
            press(page, str(1 + list(DIRECTIONS).index(truth[page.locator(".cursor bdi").inner_text()])))
        learn(page, server)
        press(page, "a", "a", "a", "a", "a")
        save(page, file)


def recordings(browser, home, file):
    data = draw_event_recordings(home / "recordings", recordings=5, seconds=30)
    lines = [line for line in data.read_text().splitlines() if not line.startswith("recording1")]
    data.write_text("\n".join([lines[0], "recording1.mp4,unreviewed,,", *lines[1:]]))
    flags = "--out", "events.csv", "--steps", 100
    with Server("review", data, *flags, cwd=home) as server, tab(browser, server, color_scheme="dark") as page:
        learn(page, server)
        press(page, ".", "a", "a", "a", "a", "a")
        save(page, file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out.absolute()
    with tempfile.TemporaryDirectory() as home, chromium() as browser:
        clips(browser, Path(home), out / "review.webp")
        recordings(browser, Path(home), out / "review-events.webp")


if __name__ == "__main__":
    main()
