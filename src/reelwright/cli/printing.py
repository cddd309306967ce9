"""Prints results on stdout, for people or as one JSON object."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from reelwright.cli.stdout import print_json, print_line, print_table
from reelwright.io.errors import Problem
from reelwright.io.progress import format_bytes, format_count

if TYPE_CHECKING:
    from reelwright.data.checks.findings import CheckReport
    from reelwright.data.packs.reader import Pack


class Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...

    def text(self) -> str: ...


def result(found: Result, as_json: bool) -> None:
    if as_json:
        print_json(found.to_dict())
    elif text := found.text():
        print_line(text)


def _plain(problems: Sequence[Problem]) -> list[dict[str, str]]:
    return [asdict(problem) for problem in problems]


def failure(message: str, problems: Sequence[Problem]) -> None:
    print_json({"error": message, "problems": _plain(problems)})


def check(report: "CheckReport", every: bool, as_json: bool) -> None:
    if as_json:
        return print_json(report.to_dict())
    print_line(report.text(every))
    if not every and len(report.problems) > len({problem.code for problem in report.problems}):
        print_line("--all names every file.")
    return None


def written(path: Path, as_json: bool, **facts: int) -> None:
    return print_json({"output": str(path), **facts}) if as_json else print_line(str(path))


def pack(packed: "Pack", as_json: bool) -> None:
    size = sum(packed.column("length")) + sum(packed.column("arrays_length"))
    if as_json:
        print_json({"pack": str(packed.path), "videos": len(packed), "bytes": size, "skipped": _plain(packed.skipped)})
    else:
        print_line(f"{packed.path}: {format_count(len(packed), packed.noun)}, {format_bytes(size)}")


def models(listed: Sequence[Mapping[str, Any]], as_json: bool) -> None:
    if as_json:
        return print_json({"models": listed})
    rows = [
        [
            m["name"],
            m["task"],
            f"{m['parameters']:>11,}",
            f"{m['classes'] or '-':>7}",
            "yes" if m["pretrained"] else "no",
        ]
        for m in listed
    ]
    print_table([["Name", "Task", " Parameters", "Classes", "Pretrained"], *rows])
    return print_line(
        "Parameters include BatchNorm's statistics. tsn-, tsn-diff-, tsm- and lstm- take any timm backbone."
    )


def bench(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(result)
    print_line(f"{format_count(result['videos'], 'video')}; {result['clip']}; one core's CPU time")
    rows = [
        [row["reader"], row["files"], f"{row['ms_per_clip']:.1f}", "{:.1f} to {:.1f}".format(*row["ms_range"])]
        for row in result["readers"]
    ]
    print_table([["Reader", "Reading", "ms a clip", "Range"], *rows])
    for files, times in result["speedup"].items():
        print_line(f"The pack has {times:.1f} times the speed of the faster peer on the {files}.")
    if epochs := result["sampled_pack_pays_after_epochs"]:
        print_line(f"A run of {epochs:,} epochs or more would read the sampled pack.")
    for reader, reason in result["not_timed"].items():
        print_line(f"{reader}: {reason}")
    if not result["luma_psnr"]:
        return None
    ours = result["bytes"]["pack"]
    plain = result["bytes"]["plain copies"]
    psnr = result["luma_psnr"]
    print_line(f"The pack takes {format_bytes(ours)}, {ours / plain:.2f} times the plain copies (x264, crf 20).")
    return print_line(
        f"Luma PSNR against the area-scaled originals: mean {psnr['mean']:.1f} dB, lowest {psnr['lowest']:.1f}."
    )


def address(url: str, json: bool) -> None:
    """Print at once, since the command goes on running."""
    print_json({"url": url}) if json else print_line(url)
    sys.stdout.flush()
