"""Each task's scores, as tables for people."""

from collections.abc import Mapping, Sequence
from typing import Any

from reelwright.cli.stdout import figure, print_line, print_table
from reelwright.io.progress import count_text

_MOST_CLASSES, _MOST_COLUMNS, _MOST_STEPS, _MOST_OBJECTS = 20, 4, 20, 20


def class_scores(metrics: Mapping[str, Any]) -> None:
    (low, high), several = metrics["accuracy_interval"], "map" in metrics
    rows = [["mAP", figure(metrics["map"]), f"guessing gets {metrics['map_baseline']:.3f}"]] if several else []
    rows.append(
        [
            "Top class is right" if several else "Accuracy",
            figure(metrics["accuracy"]),
            f"95% interval {low:.3f} to {high:.3f}",
        ]
    )
    if "clips" in metrics:
        rows.append(["Clip accuracy", figure(metrics["clip_accuracy"]), f"of {count_text(metrics['clips'], 'clip')}"])
    rows += [
        [name.replace("_", " ").capitalize(), figure(metrics[name])]
        for name in ("majority_baseline", "balanced_accuracy")
    ]
    rows += [[f"Top-{name[3]} accuracy", figure(value)] for name, value in metrics.items() if name.startswith("top")]
    rows += [[name.replace("_", " ").capitalize(), figure(value)] for name, value in metrics.items() if "_at_" in name]
    if metrics.get("auc") is not None:
        rows.append(["AUC", figure(metrics["auc"])])
    title, each = ("AP", metrics["per_class_ap"]) if several else ("Recall", metrics["per_class_recall"])
    each = {name: value for name, value in each.items() if value is not None}
    worst = set(sorted(each, key=each.__getitem__)[:_MOST_CLASSES])
    print_table(rows + [[f"{title} of {name}", figure(value)] for name, value in each.items() if name in worst])
    if len(each) > len(worst):
        print_line(f"These are the {len(worst)} lowest of {len(each)} classes; --json gives all.")


def frame_scores(metrics: Mapping[str, Any]) -> None:
    from reelwright.tasks.forecast.report import TITLES, conventions, verdict

    def cell(value: float | None) -> str:
        return "-" if value is None else f"{value:.4g}"

    repeating, names = metrics["repeat_last"], [name for name in TITLES if metrics[name] is not None]
    print_table([["", "Model", "Repeat last"], *([TITLES[n], cell(metrics[n]), cell(repeating[n])] for n in names)])
    names, horizon = [name for name in names if name in ("frame_sse", "psnr", "ssim")], len(metrics["per_step"]["mse"])
    steps = sorted({*range(0, horizon, -(-horizon // _MOST_STEPS)), horizon - 1})
    rows = [
        [
            str(step + 1),
            *(f"{cell(metrics['per_step'][n][step])} ({cell(repeating['per_step'][n][step])})" for n in names),
        ]
        for step in steps
    ]
    print_line("\nBy step, with repeating the last frame in brackets; --json gives every metric:")
    print_table([["Step", *names], *rows])
    print_line(f"\n{verdict(metrics)} {conventions(metrics)}")


def mask_scores(metrics: Mapping[str, Any]) -> None:
    from reelwright.tasks.segment.report import TITLES, unscored_text, verdict, void_note

    if objects := metrics["per_object"]:
        rows = [
            [title, *map(figure, (metrics[name], metrics["repeat_first"][name]))]
            + [figure(metrics[key]) for key in (f"{name}_recall", f"{name}_decay") if key in metrics]
            for name, title in TITLES.items()
        ]
        print_table([["", "Model", "Repeat first", "Recall", "Decay"], *rows])
        worst = sorted(objects, key=lambda row: row["jf"])[:_MOST_OBJECTS]
        rows = [
            [row["video"], str(row["object"]), *(figure(row[n]) for n in TITLES), figure(row["repeat_first"]["jf"])]
            for row in worst
        ]
        print_line()
        print_table([["Video", "Object", "J&F", "J", "F", "Repeat first"], *rows])
        if len(objects) > len(worst):
            print_line(f"These are the {len(worst)} lowest of {len(objects):,} objects; --json gives all.")
        print_line(f"\n{verdict(metrics)} {void_note(metrics)}".rstrip())
    for entry in metrics["unscored"][:_MOST_OBJECTS]:
        print_line(f"Not scored: {unscored_text(entry)}.")
    if (more := len(metrics["unscored"]) - _MOST_OBJECTS) > 0:
        print_line(f"Nor were {more:,} more; --json gives all.")


def thresholds(table: Sequence[Mapping[str, Any]]) -> None:
    names = list(table[0]["per_class"]) if len(table[0]["per_class"]) <= _MOST_COLUMNS else []
    print_line("\nPrecision / recall, if a class is reported wherever it reaches the threshold:")
    rows = [
        [f"{row['threshold']:g}"]
        + [
            f"{figure(part.get('precision'))} / {figure(part.get('recall'))}"
            for part in (row, *(row["per_class"].get(name, {}) for name in names))
        ]
        for row in table
    ]
    print_table([["Threshold", "All classes", *names], *rows])
