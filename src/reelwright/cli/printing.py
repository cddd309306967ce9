"""Results on stdout: for people, or as one JSON object."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reelwright.cli.score_tables import class_scores, frame_scores, mask_scores, thresholds
from reelwright.cli.stdout import figure, print_json, print_line, print_table
from reelwright.io.errors import Problem
from reelwright.io.progress import bytes_text, count_text, discard

if TYPE_CHECKING:
    from reelwright.data.checks.findings import CheckReport
    from reelwright.data.packs.reader import Pack
    from reelwright.tasks.classify.evaluating import Evaluation
    from reelwright.tasks.classify.events import Event
    from reelwright.tasks.classify.predictions import Prediction
    from reelwright.tasks.classify.timeline import Timeline
    from reelwright.tasks.forecast.predicting import Forecast
    from reelwright.tasks.segment.predicting import Segmentation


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


def forecasts(found: Sequence["Forecast"], problems: Sequence[Problem], as_json: bool) -> None:
    if as_json:
        entries = [{"path": one.path, "output": str(one.output), "files": list(map(str, one.files))} for one in found]
        print_json({"predictions": entries, "skipped": _plain(problems)})
    elif found:
        print_table([[one.path, *map(str, one.files)] for one in found])


def segmentations(found: Sequence["Segmentation"], problems: Sequence[Problem], as_json: bool) -> None:
    if as_json:
        entries = [
            {
                "path": one.path,
                "output": str(one.output),
                "overlay": one.overlay and str(one.overlay),
                "frames": one.frames,
                "objects": one.objects,
            }
            for one in found
        ]
        print_json({"predictions": entries, "skipped": _plain(problems)})
    elif found:
        rows = [
            [
                one.path,
                f"{count_text(one.frames, 'mask')} of {count_text(len(one.objects), 'object')} in {one.output}",
                str(one.overlay or ""),
            ]
            for one in found
        ]
        print_table(rows)


def finished_run(folder: Path, as_json: bool) -> None:
    from reelwright.runtime.run_folder import RunFolder

    run = RunFolder(folder.expanduser())
    record, report = run.read(), run.path / run.report.name
    if as_json:
        kept = ["task", "steps", "videos", "metrics", "split", "cautions", "skipped"]
        kept += ("left_out", "trained_on", "official")
        return print_json({"run": str(run.path), "report": str(report)} | {name: record[name] for name in kept})
    videos = record["videos"]
    kind = record["noun"] if record["trained_on"] else f"held-out {record['noun']}"
    print_line(f"Scores on {count_text(videos, kind)}:" if videos else "No held-out video could be scored.")
    {"classify": class_scores, "forecast": frame_scores, "segment": mask_scores}[record["task"]](record["metrics"])
    for caution in record["cautions"]:
        print_line(caution)
    return print_line(f"Model: {run.path}\nReport: {report}")


def evaluation(result: "Evaluation", as_json: bool) -> None:
    if as_json:
        names = ("task", "videos", "metrics", "trained_on", "left_out", "official", "cautions", "protocol")
        lists = {"left_out_videos": _plain(result.left_out_videos), "skipped": _plain(result.skipped)}
        return print_json({name: getattr(result, name) for name in names} | lists)
    videos = count_text(result.videos, result.noun)
    if result.trained_on:
        videos += f" ({result.trained_on:,} trained on)"
    judged = f"each judged {result.protocol}" if result.task == "classify" else result.protocol
    print_line(f"Scores on {videos}, {judged}:")
    {"classify": class_scores, "forecast": frame_scores, "segment": mask_scores}[result.task](result.metrics)
    if result.task == "classify":
        thresholds(result.metrics["thresholds"])
    for caution in result.cautions:
        print_line(caution)
    return None


def predictions(found: Sequence["Prediction"], problems: Sequence[Problem], as_json: bool) -> None:
    if as_json:
        print_json({"predictions": [asdict(one) for one in found], "skipped": _plain(problems)})
    elif found:
        print_table([[one.path, *_labels_and_figures(one)] for one in found])


def _labels_and_figures(found: "Prediction") -> list[str]:
    cells = [cell for label in found.labels for cell in (label, figure(found.probabilities[label]))]
    return cells or [f"no class; the nearest is {found.label}", figure(found.probabilities[found.label])]


def timeline(work: "Timeline", as_json: bool) -> None:
    """Runs it, as events are printed when they end."""
    events: list[list[dict[str, Any]]] = [[] for _ in work.jobs]

    def report(place: int, event: "Event") -> None:
        if as_json:
            events[place].append(asdict(event))
        elif work.out is None:
            try:
                print(json.dumps(asdict(event)), flush=True)
            except BrokenPipeError:  # as after `| head`
                if not work.writes_files:
                    raise
                discard(sys.stdout)

    def conclude() -> None:
        found = [
            {
                "path": job.playing.name,
                "events": own,
                "output": work.out and str(work.out),
                "video": job.drawn and str(job.drawn),
            }
            for place, (job, own) in enumerate(zip(work.jobs, events, strict=True))
            if own or place in work.sound
        ]
        if as_json:
            print_json({"predictions": found, "skipped": _plain(work.problems)})

    try:
        work.run(report)
    except KeyboardInterrupt:
        conclude()
        raise
    conclude()


def pack(packed: "Pack", as_json: bool) -> None:
    size = sum(packed.column("length")) + sum(packed.column("arrays_length"))
    if as_json:
        print_json({"pack": str(packed.path), "videos": len(packed), "bytes": size, "skipped": _plain(packed.skipped)})
    else:
        print_line(f"{packed.path}: {count_text(len(packed), packed.noun)}, {bytes_text(size)}")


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
    print_line(f"{count_text(result['videos'], 'video')}; {result['clip']}; one core's CPU time")
    rows = [
        [row["reader"], row["files"], f"{row['ms_per_clip']:.1f}", "{:.1f} to {:.1f}".format(*row["ms_range"])]
        for row in result["readers"]
    ]
    print_table([["Reader", "Reading", "ms a clip", "Range"], *rows])
    for files, times in result["speedup"].items():
        print_line(f"{times:.1f} times the speed of the faster peer on the {files}.")
    for reader, reason in result["not_timed"].items():
        print_line(f"{reader}: {reason}")
    if not result["luma_psnr"]:
        return None
    ours, plain, psnr = result["bytes"]["pack"], result["bytes"]["plain copies"], result["luma_psnr"]
    print_line(f"The pack takes {bytes_text(ours)}, {ours / plain:.2f} times the plain copies (x264, crf 20).")
    return print_line(
        f"Luma PSNR against the area-scaled originals: mean {psnr['mean']:.1f} dB, lowest {psnr['lowest']:.1f}."
    )
