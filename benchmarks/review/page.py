"""Times the review page in Chromium, each time from an empty cache in SCRATCH.

    python benchmarks/review/page.py relearn fight.csv SCRATCH
    python benchmarks/review/page.py grid fight.csv SCRATCH
    python benchmarks/review/page.py hour RECORDING SCRATCH

`relearn` sets a corrected label's way to new predictions against a first `train`. `grid` scrolls through 10,000 links
to the list's clips while the model works. `hour` loops a recording to an hour with FFmpeg, and seeks and plays it.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

import reelwright as rw

sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "support"))
from reviewing import Server, chromium, make_class, press, saved, tab

SCROLL = """(pixels) => new Promise((done) => {
  const grid = document.querySelector(".grid");
  const times = [];
  const step = (now) => {
    grid.scrollTop += pixels;
    times.push(now) < 400 ? requestAnimationFrame(step) : done(times);
  };
  requestAnimationFrame(step);
})"""


def seconds_of(work):
    before = time.monotonic()
    work()
    return time.monotonic() - before


def relearn(data, scratch, browser):
    command = [sys.executable, "-m", "reelwright", "train", data, "--out", scratch / "first"]
    first = seconds_of(lambda: subprocess.run(command, check=True, capture_output=True))
    print(f"The first run takes {first:.0f} s.")
    with Server("review", data, "--out", scratch / "labels.csv") as server, tab(browser, server) as page:
        server.wait_until_idle()
        for _ in range(4):
            page.wait_for_timeout(1500)
            started = time.monotonic()
            with page.expect_response("**/api/advice", timeout=0):
                press(page, "2", "l")
            predicted = time.monotonic() - started
            page.get_by_role("button", name="Stop").wait_for(state="hidden", timeout=0)
            scored = time.monotonic() - started
            print(f"Predictions after {predicted:.1f} s ({predicted / first:.3f} of it), the run after {scored:.1f} s.")


def grid(data, scratch, browser):
    videos = [Path(example.footage.name).absolute() for example in rw.open_dataset(data)]
    (scratch / "clips").mkdir()
    for number in range(10_000):
        (scratch / "clips" / f"{number}.mp4").symlink_to(videos[number % len(videos)])
    started = time.monotonic()
    with Server("review", scratch / "clips", "--out", scratch / "labels.csv") as server, tab(browser, server) as page:
        page.locator(".cell img").first.wait_for()
        print(f"The first thumbnail moves after {time.monotonic() - started:.1f} s.")
        make_class(page, "a")
        page.wait_for_timeout(15_000)
        for pixels in (10, 1000):
            gaps = np.diff(page.evaluate(SCROLL, pixels))
            print(
                f"{pixels} pixels a frame: {1000 / gaps.mean():.0f} fps, 95% within {np.quantile(gaps, 0.95):.0f} ms."
            )
        times = [seconds_of(lambda: (press(page, "1"), saved(page))) for _ in range(15)]
        print(f"A label is on disk after {median(times):.2f} s.")


def hour(recording, scratch, browser):
    video = scratch / "hour.mp4"
    looping = ["-stream_loop", "-1", "-i", recording, "-t", "3600", "-c", "copy", "-an", video]
    subprocess.run(["ffmpeg", "-v", "error", *looping], check=True)
    started = time.monotonic()
    with Server("review", video, "--out", scratch / "labels.csv") as server, tab(browser, server) as page:
        canvas = page.locator(".picture canvas[data-frame]")
        canvas.wait_for(timeout=0)
        print(f"The first frame shows after {time.monotonic() - started:.1f} s.", server.api("videos/0"))
        page.get_by_text("Computing the features").wait_for(timeout=0)
        box = page.locator(".timeline").bounding_box()

        def seek(share):
            page.mouse.click(box["x"] + share * box["width"], box["y"] + 6)
            frame = page.get_by_label("Frame", exact=True).inner_text().split()[1]
            page.wait_for_function(f"() => document.querySelector('.picture canvas').dataset.frame == {frame}")

        times = [
            seconds_of(lambda share=share: seek(share)) for share in np.random.default_rng(0).uniform(0.2, 0.9, 15)
        ]
        print(f"A seek takes {median(times):.2f} s, while the features are computed.")
        first = int(canvas.get_attribute("data-frame"))
        press(page, "Space")
        page.wait_for_timeout(10_000)
        print(f"It plays {(int(canvas.get_attribute('data-frame')) - first) / 10:.1f} frames a second.")
        print(page.locator(".activity").inner_text(), f"after {time.monotonic() - started:.0f} s")


def main():
    measures = {function.__name__: function for function in (relearn, grid, hour)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    arguments = parser.parse_args()
    arguments.scratch.mkdir(parents=True)
    os.environ["REELWRIGHT_CACHE"] = str(arguments.scratch / "cache")
    with chromium() as browser:
        measures[arguments.measure](arguments.data, arguments.scratch, browser)


if __name__ == "__main__":
    main()
