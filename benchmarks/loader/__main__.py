"""Times the loader beside other readers, and writes a table and a chart. Run: make bench DATA=fight.csv"""

import argparse
import statistics
from pathlib import Path

import cv2
import torch
from footage import hd_clips, in_every_form, joined
from matplotlib.figure import Figure
from timing import OURS, time_readers

HEADLINE = "16 frames, stride 4, 224 px"
SAMPLINGS = {
    HEADLINE: {"frames": 16, "stride": 4, "size": 224},
    "16 frames, stride 1, 224 px": {"frames": 16, "stride": 1, "size": 224},
    "8 segments, 224 px": {"frames": 8, "segments": True, "size": 224},
    "16 frames, stride 4, 112 px": {"frames": 16, "stride": 4, "size": 112},
}


def section(title, footage, by_sampling):
    lines = [
        f"## {title}",
        "",
        "Median ms a clip, the range over the rounds, and the reader's fastest configuration.",
        "",
    ]
    lines += ["| Reader | Reading | " + " | ".join(by_sampling) + " |", "|---|---|" + "--:|" * len(by_sampling)]
    cells = [{(t.reader, t.reading): t for t in timings} for timings in by_sampling.values()]
    for key in cells[0]:
        lines.append("| " + " | ".join([*key, *(_cell(own[key]) if key in own else "" for own in cells)]) + " |")
    for form in ("plain copies", "originals"):
        ratios = [
            f"{min(own[name, form].median for name in ('TorchCodec', 'decord')) / own[OURS].median:.1f}"
            for own in cells
            if ("decord", form) in own
        ]
        lines.append(f"| Times faster than TorchCodec and decord | {form} | " + " | ".join(ratios) + " |")
    sizes = ", ".join(f"{name} {size / 1e6:.1f}" for name, size in footage.bytes.items())
    psnr = f"{statistics.mean(footage.luma_psnr):.1f} dB in the mean, and {min(footage.luma_psnr):.1f} at worst"
    return "\n".join([*lines, "", f"MB: {sizes}. The pack's luma PSNR is {psnr}.", ""])


def _cell(timing):
    text = f"{timing.median:.1f} ({min(timing.milliseconds):.1f} to {max(timing.milliseconds):.1f})"
    return f"{text} {timing.configuration}".strip()


def chart(results):
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, (title, by_sampling) in zip(figure.subplots(1, 2, sharey=True), results.items(), strict=True):
        timings = by_sampling[HEADLINE]
        spread = [[t.median - min(t.milliseconds) for t in timings], [max(t.milliseconds) - t.median for t in timings]]
        bars = axes.barh(
            [f"{t.reader}, {t.reading}" for t in timings],
            [t.median for t in timings],
            xerr=spread,
            color=["#2563eb" if t.reader == OURS[0] else "#9ca3af" for t in timings],
        )
        axes.bar_label(bars, [f"{t.median:.1f}" if t.median < 20 else f"{t.median:.0f}" for t in timings], padding=3)
        axes.set(title=title, xlabel="ms of one core for a clip", ylim=(len(timings) - 0.4, -0.6))
        axes.margins(x=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(HEADLINE)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="short clips, of which those of 720p or more are used")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"), help="also holds the copies that it makes")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    clips, results, sections = hd_clips(given.data), {}, []
    sets = {"HD clips": clips, "Five clips joined, at 720p": joined(clips, given.out / "joined")}
    for number, (title, videos) in enumerate(sets.items()):
        footage = in_every_form(videos, given.out / f"set{number}")
        # Every reader is faster on the plain copies, so the slow originals are read for the headline alone.
        results[title] = {
            name: time_readers(footage, how, given.rounds, name == HEADLINE) for name, how in SAMPLINGS.items()
        }
        sections.append(section(title, footage, results[title]))
        print(sections[-1], flush=True)
    (given.out / "loader.md").write_text("\n".join(sections))
    chart(results).savefig(given.out / "loader.svg", metadata={"Date": None})
    print(f"Wrote {given.out / 'loader.md'} and {given.out / 'loader.svg'}.")


main()
