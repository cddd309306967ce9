"""Writes a finished run's scores, predictions.csv and report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from reelwright.data.checks.findings import group_findings
from reelwright.data.checks.groups import groups_from_columns
from reelwright.data.sources.lists.reviewed import MODEL_ASSISTED
from reelwright.engine.evaluator import Evaluation, Evaluator
from reelwright.engine.job import Outcome, TrainingJob
from reelwright.engine.partition import FINAL
from reelwright.io.errors import Problem
from reelwright.io.files import write_text
from reelwright.io.progress import format_count, format_duration
from reelwright.runtime.report import report_page
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import RunRecord
from reelwright.runtime.video_scores import ScoredVideo, write_scores

Job = TrainingJob[Any, Any, Any]

_SELECTED_SCORE = "This score was selected: early stopping chose the weights by the same videos, so it is optimistic."


@dataclass(frozen=True)
class TrainResult:
    """A finished run."""

    path: Path
    record: RunRecord
    scores_text: str

    def to_dict(self) -> dict[str, Any]:
        """Return what `reelwright train --json` prints."""
        names = "task steps videos metrics split cautions skipped left_out trained_on official".split()
        paths = {"run": str(self.path), "report": str(self.path / "report.html")}
        return paths | self.record.model_dump(mode="json", include=set(names))

    def text(self) -> str:
        """Return what `reelwright train` prints."""
        record = self.record
        videos = format_count(record.videos, record.noun if record.trained_on else f"held-out {record.noun}")
        heading = f"Scores on {videos}:" if record.videos else "No held-out video could be scored."
        paths = f"Model: {self.path}\nReport: {self.path / 'report.html'}"
        return "\n".join(filter(None, [heading, self.scores_text, *record.cautions, paths]))


def write_outcome(
    folder: RunFolder, job: Job, record: RunRecord, scored: Mapping[str, Mapping[str, Tensor]]
) -> TrainResult:
    """Finish the run from what each fit scored. It counts as finished only at the very end."""
    from reelwright.runtime.plots import curves  # late, so that matplotlib does not hold up the first step

    validated = {fit: tensors for fit, tensors in scored.items() if tensors}
    results: dict[Any, Any] = {}
    for fit, tensors in validated.items():
        results |= dict(zip(job.scored_items(fit), job.scorer.from_tensors(tensors), strict=True))
    evaluator = Evaluator(record.task, job.scorer, job.partition.leaks)
    evaluation = evaluator.summarise(results)
    scores = {
        name: getattr(evaluation, name) for name in ("videos", "noun", "metrics", "official", "left_out", "trained_on")
    }
    split = job.partition.split.method
    record = record.model_copy(update=scores | {"split": split, "cautions": _cautions(job, record, evaluation)})
    evaluator.write_table(results, folder.predictions)
    write_scores(folder, _scored_videos(job, evaluator.counted(results)))
    job.write_files(folder)

    plots = b"" if record.plan.solved else curves(folder.records())
    outcome = Outcome(record, evaluator.counted(results), next(iter(validated.values()), {}), plots)
    sections = job.report_sections(outcome)
    title = folder.path.absolute().name
    page = report_page(title, _protocol(job, evaluation), record, job.partition.findings, sections, _facts(job, record))
    write_text(folder.report, page)
    record.finished = True
    folder.write(record)
    folder.clear_checkpoints()
    return TrainResult(folder.path, record, evaluation.scores_text)


def _scored_videos(job: Job, results: Mapping[Any, Any]) -> list[ScoredVideo]:
    """Return each video's score, with what recognises the video in another run."""
    items = [item for item, result in results.items() if job.scorer.is_scored(result)]
    held = [job.partition.held[item] for item in items]
    footage = [f"{one.recording}#{one.offset + one.first}-{one.offset + one.stop}" for one in held]
    own: Sequence[int | None] | None = job.scorer.groups(items)
    numbered = own or [job.partition.groups.get(item) for item in items]
    named = [one.group if number is None else None for one, number in zip(held, numbered, strict=True)]
    groups = groups_from_columns(numbered, named, footage).tolist()
    return [
        ScoredVideo(one.name, job.scorer.video_score(item, results[item]), frames, one.digest, group)
        for item, one, frames, group in zip(items, held, footage, groups, strict=True)
    ]


def leakage_warnings(findings: list[Problem]) -> list[str]:
    """Return the findings that must stand beside a score, as leaving videos out cannot mend them."""
    titles = {"shared-scene": "Shared scene", "shortcut": "Shortcut"}
    cautions = []
    for first, *others in group_findings(problem for problem in findings if problem.code in titles):
        more = f", and {len(others):,} more like it" if others else ""
        cautions.append(f"{titles[first.code]}: {first.message}{more}. So the score may be optimistic.")
    return cautions


def _cautions(job: Job, record: RunRecord, evaluation: Evaluation) -> list[str]:
    split = job.partition.split
    cautions = [*evaluation.cautions, *leakage_warnings(job.partition.findings)]
    assisted = (problem for problem in job.partition.findings if problem.code == MODEL_ASSISTED)
    cautions += [f"{problem.message.capitalize()}. {problem.remedy}" for problem in assisted]
    if warning := split.warning(evaluation.noun):
        cautions.append(f"{warning} --val DATA makes the split yours." if split.left_out else warning)
    cautions += job.cautions()
    if job.config.early_stop and evaluation.videos:
        cautions.append(_SELECTED_SCORE)
    if record.skipped:
        skipped = format_count(len(record.skipped), evaluation.noun)
        cautions.append(f"Left out as missing, unreadable or damaged: {skipped}.")
    return list(dict.fromkeys(cautions))


def _protocol(job: Job, evaluation: Evaluation) -> str:
    split = job.partition.split
    if not evaluation.videos:
        return "No held-out video could be scored, so this run has no score."
    sentences = [f"Scored on {format_count(evaluation.videos, evaluation.noun)}, {evaluation.protocol}."]
    if len(split.folds) > 1:
        sentences.append(f"Each was scored by the one of {len(split.folds)} folds that did not train on it.")
    if not split.by_order:  # which a caution explains
        sentences.append(f"The data was split {split.method}.")
    return " ".join(sentences)


def _facts(job: Job, record: RunRecord) -> dict[str, str]:
    return {
        "Data": record.data,
        "Model": f"{record.model} from {job.origin}" if record.model else "your own module",
        **job.facts(record),
        **({} if record.plan.solved else _facts_of_steps(job, record)),
        "Hardware": record.hardware,
        "Seed": str(job.config.seed),
    }


def _facts_of_steps(job: Job, record: RunRecord) -> dict[str, str]:
    seconds = sum(fit.seconds for fit in record.fits.values())
    waiting = sum(fit.waiting_seconds for fit in record.fits.values())
    optimisation = job.optimisation
    head = record.head_lr or optimisation.lr
    rate = f"{head if record.plan.frozen else optimisation.lr:g}"
    if rate != f"{head:g}":
        rate += f" ({head:g} for the head)"
    samples = format_count(record.plan.batch_size * optimisation.accumulate, job.sample_noun)
    trained = format_count(len(job.partition.fits[FINAL].train), record.noun)
    return {
        "Training": f"{format_count(record.steps, 'step')} of {samples}, from {trained}",
        "Optimiser": f"{optimisation.optimizer} at a peak rate of {rate}, on a {optimisation.schedule} schedule",
        "Time in steps": f"{format_duration(seconds)}, {waiting / max(seconds, 1e-9):.0%} of it waiting for data",
    }
