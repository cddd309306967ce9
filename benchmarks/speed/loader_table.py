"""Times the loader beside many readers and at several samplings, and writes a table and a chart."""

import argparse
import math
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, median

import numpy as np
from loader.footage import sampled_quality, short_clips, ten_second_videos
from loader.readers import TORCHCODEC_OR_DECORD, VIDEO_READERS, jpegs, raw
from loader.timing import GENERAL, SAMPLED, one_core_and_an_empty_cache, sampled_clips, time_readers
from matplotlib.figure import Figure

import reelwright as rw

HEADLINE = "16 frames, stride 4, 224 px"
SAMPLINGS = {
    HEADLINE: {"frames": 16, "stride": 4, "size": 224},
    "Stride 2": {"frames": 16, "stride": 2, "size": 224},
    "8 segments": {"frames": 8, "segments": True, "size": 224},
    "112 px": {"frames": 16, "stride": 4, "size": 112},
}
PEERS = {(name, "plain copies"): configurations for name, configurations in VIDEO_READERS.items()} | {
    ("TorchCodec (exact)", "pack's MP4s"): VIDEO_READERS["TorchCodec (exact)"],
    ("libjpeg-turbo", "JPEG frames"): {"": jpegs},
    ("No decoding", "raw frames"): {"": raw},
}
# Every reader is faster on the plain copies, so the slow originals are read for the headline alone.
ORIGINALS = {("TorchCodec or decord", "originals"): TORCHCODEC_OR_DECORD}


@dataclass(frozen=True)
class Column:
    milliseconds: dict[tuple[str, str], list[float]]
    """By reader and form, for a clip in each round."""
    configurations: dict[tuple[str, str], str]
    source: object
    making_milliseconds: float


def time_column(footage, name, rounds):
    clips, making = sampled_clips(footage, SAMPLINGS[name])
    peers = PEERS | ORIGINALS if name == HEADLINE else PEERS
    seconds, configurations = time_readers(footage, clips, SAMPLINGS[name], peers, rounds)
    milliseconds = {key: [1000 * value for value in values] for key, values in seconds.items()}
    return Column(milliseconds, configurations, clips.sampled, 1000 * making)


def section(title, footage, columns):
    rows = {", ".join(key): [_cell(column, key) for column in columns] for key in columns[0].milliseconds}
    for form in ("plain copies", "originals"):
        for ours in (SAMPLED, GENERAL):
            name = f"Times faster than TorchCodec and decord on the {form}, from the {ours[1]}"
            rows[name] = [_speedup(column, ours, form) for column in columns]
    rows |= _sampled_pack_rows(footage, columns)
    sizes = ", ".join(f"{name} {size / 1e6:.1f}" for name, size in footage.bytes.items())
    return "\n".join(
        [
            f"## {title}\n",
            "Median ms a clip, the range over the rounds, and the reader's fastest configuration.\n",
            f"| | {' | '.join(SAMPLINGS)} |",
            "|---|" + "--:|" * len(columns),
            *(f"| {name} | {' | '.join(cells)} |" for name, cells in rows.items()),
            f"\nMB: {sizes}. The general pack's luma PSNR, mean and worst: {_psnr(footage.luma_psnr)}.\n",
        ]
    )


def _cell(column, key):
    if not (values := column.milliseconds.get(key)):
        return ""
    return f"{median(values):.1f} ({min(values):.1f} to {max(values):.1f}) {column.configurations.get(key, '')}".strip()


def _speedup(column, ours, form):
    theirs = [
        median(values)
        for (reader, reading), values in column.milliseconds.items()
        if reading == form and ("TorchCodec" in reader or "decord" in reader)
    ]
    return f"{min(theirs) / median(column.milliseconds[ours]):.1f}" if theirs else ""


def _sampled_pack_rows(footage, columns):
    sources = [column.source for column in columns]
    by_video = [sampled_quality(footage.pack.video(row), sources) for row in range(len(footage.pack))]
    sizes, psnr = np.transpose(by_video)
    saved = [median(column.milliseconds[GENERAL]) - median(column.milliseconds[SAMPLED]) for column in columns]
    return {
        "The sampled pack's bytes over the plain copies'": [
            f"{sum(own) / footage.bytes['plain copies']:.2f}" for own in sizes
        ],
        "Its luma PSNR, mean and worst": list(map(_psnr, psnr)),
        "The ms to make it, a video": [f"{column.making_milliseconds:.0f}" for column in columns],
        "Epochs until it has paid, measured": [
            f"{column.making_milliseconds / gain if gain > 0 else math.inf:.0f}"
            for column, gain in zip(columns, saved, strict=True)
        ],
        "The same, by the estimate that decides": [f"{source.break_even:.0f}" for source in sources],
    }


def _psnr(values):
    return f"{mean(values):.1f}, {min(values):.1f} dB"


def chart(title, column):
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes = figure.subplots()
    rounds = np.array(list(column.milliseconds.values()))
    medians = np.median(rounds, axis=1)
    bars = axes.barh(
        [", ".join(key) for key in column.milliseconds],
        medians,
        xerr=[medians - rounds.min(axis=1), rounds.max(axis=1) - medians],
        color=["#2563eb" if key in (SAMPLED, GENERAL) else "#9ca3af" for key in column.milliseconds],
    )
    axes.bar_label(bars, [f"{value:.1f}" if value < 20 else f"{value:.0f}" for value in medians], padding=3)
    axes.set(xlabel="ms of one core for a clip", ylim=(len(medians) - 0.4, -0.6))
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"{title}: {HEADLINE}")
    return figure


def _with_raw_frames(footage):
    frames = [np.stack(list(rw.open_video(path))) for path in footage.forms["plain copies"]]
    return replace(footage, forms=footage.forms | {"raw frames": frames})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="short clips, of which those of 720p or more are used")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"), help="also keeps the copies that it makes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--short", action="store_true", help="time the clips themselves, and not five of them joined")
    given = parser.parse_args()
    title = "Short HD clips" if given.short else "Ten-second videos at 720p"
    footage = _with_raw_frames((short_clips if given.short else ten_second_videos)(given.data, given.out))
    with one_core_and_an_empty_cache():
        columns = [time_column(footage, name, given.rounds) for name in SAMPLINGS]
        table = section(title, footage, columns)
    print(table)
    (given.out / "loader.md").write_text(table)
    chart(title, columns[0]).savefig(given.out / "loader.svg", metadata={"Date": None})
    print(f"Wrote {given.out / 'loader.md'} and {given.out / 'loader.svg'}.")


if __name__ == "__main__":
    main()
