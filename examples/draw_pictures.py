"""Draws the README's pictures from the models of the demos.

reelwright demo
reelwright demo --task events --minutes 1
reelwright demo --task forecast
reelwright demo --task segment
python examples/draw_pictures.py runs docs/pictures

The videos come from a seed that the demos do not use, and are shown in the order in which they are drawn.
"""

import argparse
import csv
import itertools
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import reelwright as rw
from reelwright.data.sources.drawn_events import draw_event_recordings
from reelwright.data.sources.moving_shapes import DIRECTIONS, draw_annotated_shapes, draw_moving_shapes
from reelwright.media.drawing.overlays import overlay

SEED = 2
TILE, GAP, LINE, MARGIN = 96, 6, 22, 10
COLOURS = ("#78716c", "#2563eb")
FONT = ImageFont.load_default(13)


class Sheet:
    """A grid of frames under a line of text. Columns and rows may be fractions."""

    def __init__(self, columns, rows):
        size = self.corner(columns, rows)
        self.image = Image.new("RGB", [side - GAP + MARGIN for side in size], "white")

    def corner(self, column, row):
        return round(MARGIN + column * (TILE + GAP)), round(MARGIN + LINE + row * (TILE + GAP))

    def put(self, frame, column, row):
        self.image.paste(
            Image.fromarray(frame).resize((TILE, TILE), Image.Resampling.BICUBIC), self.corner(column, row)
        )

    def head(self, text, column):
        self._write(text, self.corner(column, 0)[0] + TILE // 2, MARGIN + LINE // 2 - 2, "mm")

    def title(self, text, column, row):
        x, y = self.corner(column, row)
        self._write(text, x - GAP, y + TILE // 2, "rm")

    def _write(self, text, x, y, anchor):
        ImageDraw.Draw(self.image).text((x, y), text, "black", FONT, anchor)

    def save(self, path):
        self.image.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=8, dither=Image.Dither.NONE).save(
            path, optimize=True
        )


def frames_of(path):
    return np.stack(list(rw.open_video(path)))


def classify(model, scratch, out):
    draw_moving_shapes(scratch, videos_a_class=2, seed=SEED)
    videos = [scratch / name / f"{name}{index:03d}.mp4" for index in range(2) for name in DIRECTIONS]
    sheet = Sheet(len(videos), 1)
    for column, video in enumerate(videos):
        found = model.predict(video)
        sheet.head(f"{found.label} {found.probabilities[found.label]:.2f}", column)
    pictures = []
    for frames in zip(*map(frames_of, videos), strict=True):
        for column, frame in enumerate(frames):
            sheet.put(frame, column, 0)
        pictures.append(np.array(sheet.image))
    # A GIF stores only the pixels that change, so the codec's faint flicker is held still.
    for before, picture in itertools.pairwise(pictures):
        still = np.abs(picture.astype(int) - before).max(-1) < 16
        picture[still] = before[still]
    palette = Image.fromarray(pictures[0]).quantize(255, kmeans=4)
    first, *rest = (Image.fromarray(one).quantize(palette=palette, dither=Image.Dither.NONE) for one in pictures)
    first.save(out / "classify.gif", save_all=True, append_images=rest, duration=70, loop=0, optimize=True)


def forecast(model, scratch, out):
    draw_moving_shapes(scratch, videos_a_class=1, size=64, seed=SEED)
    shown = {0: "first given", 9: "last given", 14: "5 ahead", 19: "10 ahead"}
    across, down = len(shown) + 0.2, 2.2
    sheet = Sheet(across + len(shown), down + 2)
    for place, name in enumerate(DIRECTIONS):
        frames, left, row = frames_of(scratch / name / f"{name}000.mp4"), place % 2 * across, place // 2 * down
        future = model.predict(frames[:10]).frames
        for column, (number, text) in enumerate(shown.items()):
            sheet.put(frames[number], left + column, row)
            if number >= 10:
                sheet.put(future[number - 10], left + column, row + 1)
            if not row:
                sheet.head(text if number < 10 else f"truth, {text}", left + column)
        sheet.title("forecast", left + 2, row + 1)
    sheet.save(out / "forecast.png")


def events(model, scratch, out):
    seconds, columns = 40, 8
    truth = list(csv.DictReader(draw_event_recordings(scratch, 1, seconds, seed=SEED).read_text().splitlines()))
    video, sheet = rw.open_video(scratch / "recording1.mp4"), Sheet(columns + 1, 1.1 + 0.32 * len(model.classes))
    for column in range(columns):
        time = (column + 0.5) * seconds / columns
        sheet.put(video.frames([round(time * video.fps)])[0], column + 1, 0)
        sheet.head(f"{time:g} s", column + 1)
    spans = [(row["label"], float(row["start"]), float(row["end"]), 0) for row in truth]
    spans += [(one.label, one.start, one.end, 1) for one in model.predict(scratch / "recording1.mp4").events]
    draw = ImageDraw.Draw(sheet.image)
    for label, start, end, side in spans:
        row = 1.1 + 0.32 * model.classes.index(label) + 0.12 * side
        (left, top), (right, _) = (sheet.corner(1 + columns * time / seconds, row) for time in (start, end))
        draw.rectangle((left - 4, top, right - 2, top + 9), COLOURS[side])
    for place, label in enumerate(model.classes):
        sheet.title(label, 0.95, 0.74 + 0.32 * place)
    for side, text in enumerate(("true", "found")):
        draw.rectangle((*sheet.corner(0, 0.3 + 0.2 * side), *sheet.corner(0.2, 0.4 + 0.2 * side)), COLOURS[side])
        sheet.title(text, 0.7, 0.2 * side - 0.12)
    sheet.save(out / "events.png")


def segment(model, scratch, out):
    draw_annotated_shapes(scratch, videos=3, seed=SEED)
    videos, shown = sorted(scratch.glob("*.mp4")), (0, 3, 6, 9, 12, 15)
    sheet = Sheet(len(shown) + 2, len(videos))
    for row, video in enumerate(videos):
        frames, truth = frames_of(video), sorted(video.with_suffix("").glob("*.png"))
        masks = model.predict(video, mask=truth[0]).masks
        sheet.put(frames[0], 0, row)
        for column, number in enumerate(shown, 1):
            sheet.put(overlay(frames[number], masks[number]), column, row)
        sheet.put(overlay(frames[shown[-1]], np.array(Image.open(truth[shown[-1]]))), len(shown) + 1, row)
    heads = ["frame 0", "given mask", *(f"predicted, {number}" for number in shown[1:]), f"truth, {shown[-1]}"]
    for column, text in enumerate(heads):
        sheet.head(text, column)
    sheet.save(out / "segment.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, help="the folder that holds the demos' runs")
    parser.add_argument("out", type=Path, help="the folder for the pictures")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for draw in (classify, events, forecast, segment):
        run = "demo" if draw is classify else f"demo-{draw.__name__}"
        with tempfile.TemporaryDirectory() as scratch:
            draw(rw.load(arguments.runs / run), Path(scratch), arguments.out)


if __name__ == "__main__":
    main()
