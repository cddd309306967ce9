"""Results on stdout: for people, or as one JSON object."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reelwright.core.errors import Problem
from reelwright.core.progress import bytes_text, count_text, printable

if TYPE_CHECKING:
    from reelwright.checks.findings import CheckReport
    from reelwright.packs.reader import Pack
    from reelwright.serving.model import Evaluation
    from reelwright.tasks.classify import Prediction

_MOST_RECALLS = 20


def _line(text: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def _table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(len(row[column]) for row in rows if column < len(row)) for column in range(max(map(len, rows)))]
    for row in rows:
        _line("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip())


def _json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def failure(message: str, problems: Sequence[Problem]) -> None:
    _json({"error": message, "problems": [asdict(problem) for problem in problems]})


def check(report: "CheckReport", every: bool, as_json: bool) -> None:
    if as_json:
        return _json(report.plain())
    _line(report.text(every))
    if not every and len(report.problems) > len({problem.code for problem in report.problems}):
        _line("--all names every file.")
    return None


def picture(path: Path, as_json: bool) -> None:
    return _json({"output": str(path)}) if as_json else _line(str(path))


def _scores(metrics: Mapping[str, Any]) -> None:
    low, high = metrics["accuracy_interval"]
    rows = [
        ["Accuracy", f"{metrics['accuracy']:.3f}", f"95% interval {low:.3f} to {high:.3f}"],
        ["Majority baseline", f"{metrics['majority_baseline']:.3f}"],
        ["Balanced accuracy", f"{metrics['balanced_accuracy']:.3f}"],
    ]
    rows += [[f"Top-{name[3]} accuracy", f"{value:.3f}"] for name, value in metrics.items() if name.startswith("top")]
    if metrics["auc"] is not None:
        rows.append(["AUC", f"{metrics['auc']:.3f}"])
    recalls = {name: value for name, value in metrics["per_class_recall"].items() if value is not None}
    worst = set(sorted(recalls, key=recalls.__getitem__)[:_MOST_RECALLS])
    _table(rows + [[f"Recall of {name}", f"{value:.3f}"] for name, value in recalls.items() if name in worst])
    if len(recalls) > len(worst):
        _line(f"These are the {len(worst)} lowest of {len(recalls)} recalls; --json gives all.")


def finished_run(folder: Path, as_json: bool) -> None:
    from reelwright.training.run_folder import RunFolder

    run = RunFolder(folder.expanduser())
    record = run.read()
    if as_json:
        kept = ("task", "steps", "videos", "metrics", "split", "cautions", "skipped")
        return _json({"run": str(run.path), "report": str(run.report)} | {name: record[name] for name in kept})
    _line(f"Scores on {count_text(record['videos'], 'held-out video')}:")
    _scores(record["metrics"])
    for caution in record["cautions"]:
        _line(caution)
    return _line(f"Model: {run.path}\nReport: {run.report}")


def evaluation(result: "Evaluation", as_json: bool) -> None:
    if as_json:
        kept = {name: getattr(result, name) for name in ("task", "videos", "metrics", "trained_on")}
        return _json(kept | {"skipped": [asdict(problem) for problem in result.skipped]})
    _line(f"Scores on {count_text(result.videos, 'video')}:")
    return _scores(result.metrics)


def predictions(found: Sequence["Prediction"], problems: Sequence[Problem], as_json: bool) -> None:
    if as_json:
        _json({"predictions": [asdict(one) for one in found], "skipped": [asdict(problem) for problem in problems]})
    elif found:
        _table([[one.path, one.label, f"{one.probabilities[one.label]:.3f}"] for one in found])


def pack(packed: "Pack", as_json: bool) -> None:
    size = sum(packed.column("length")) + sum(packed.column("arrays_length"))
    if as_json:
        skipped = [asdict(problem) for problem in packed.skipped]
        _json({"pack": str(packed.path), "videos": len(packed), "bytes": size, "skipped": skipped})
    else:
        _line(f"{packed.path}: {count_text(len(packed), 'video')}, {bytes_text(size)}")


def models(listed: Sequence[Mapping[str, Any]], as_json: bool) -> None:
    if as_json:
        return _json({"models": listed})
    rows = [[m["name"], m["task"], f"{m['parameters']:,}", "yes" if m["pretrained"] else "no"] for m in listed]
    return _table([["Name", "Task", "Parameters", "Pretrained"], *rows])


def bench(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        return _json(result)
    _line(f"{count_text(result['videos'], 'video')}; {result['clip']}; one core's CPU time")
    rows = [
        [row["reader"], row["files"], f"{row['ms_per_clip']:.1f}", "{:.1f} to {:.1f}".format(*row["ms_range"])]
        for row in result["readers"]
    ]
    _table([["Reader", "Reading", "ms a clip", "Range"], *rows])
    for files, times in result["speedup"].items():
        _line(f"{times:.1f} times the speed of the faster peer on the {files}.")
    for reader, reason in result["not_timed"].items():
        _line(f"{reader}: {reason}")
    if not result["luma_psnr"]:
        return None
    ours, plain, psnr = result["bytes"]["pack"], result["bytes"]["plain copies"], result["luma_psnr"]
    _line(f"The pack takes {bytes_text(ours)}, {ours / plain:.2f} times the plain copies (x264, crf 20).")
    return _line(
        f"Luma PSNR against the area-scaled originals: mean {psnr['mean']:.1f} dB, lowest {psnr['lowest']:.1f}."
    )
