"""Scores a finder of events on any annotated recordings."""

from dataclasses import replace

from reelwright.data.annotations.opening import open_annotated
from reelwright.data.checks.findings import pack_findings, print_findings
from reelwright.data.checks.overlap import range_fingerprints
from reelwright.data.packs.cache import check_pack_settings
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.recordings import FrameRange
from reelwright.data.sources.spelling import match_spelling
from reelwright.engine.evaluator import Evaluation, Evaluator
from reelwright.io import cache_entries
from reelwright.io.files import WriteTarget
from reelwright.runtime import distributed
from reelwright.runtime.selection import Selection
from reelwright.tasks.events.config import EventsEvalConfig
from reelwright.tasks.events.model import EventsModel
from reelwright.tasks.events.recording_features import RecordingFeatures
from reelwright.tasks.events.scorer import EventScorer
from reelwright.tasks.timelines.events import Event


def evaluate(
    model: EventsModel, selection: Selection, config: EventsEvalConfig, target: WriteTarget | None
) -> Evaluation:
    source = selection.data
    spec = replace(model.spec, pack=model.framing.framed_as(source.opened_with))
    if isinstance(source, Pack):
        check_pack_settings(source, spec.pack)
    data = distributed.run_rank0_first(lambda: open_annotated(source, config.skip_bad, framing=spec.pack))
    # That a class lies in one recording matters only to training.
    warnings = [problem for problem in data.warnings if problem.code != "one-recording"]
    print_findings([*data.skipped, *warnings, *(pack_findings(data.pack) if data.pack else ())])
    annotated = {}
    for item in data.items:
        spec.require_fit(item.recording)
        events = [event._replace(label=match_spelling(event.label, model.classes)) for event in item.events]
        annotated[item.recording] = replace(item, events=events)
    fingerprints = range_fingerprints(map(FrameRange.whole, annotated))
    wanted = {whole: fingerprint for whole, fingerprint in fingerprints.items() if selection.part_of(fingerprint)}

    def infer(ranges: list[FrameRange]) -> list[list[Event]]:
        items = [annotated[whole.recording] for whole in distributed.shard(ranges)]
        features = RecordingFeatures(model.module.encoders, spec, model.hardware, source.name)
        found = []
        with features.progress(items, "Scoring") as bar, model.explaining_failures():
            for item in items:
                finder = model.finder(item.recording.name)
                events = [event for piece in features.features(item, bar) for event in finder.add(piece)]
                found.append(events + finder.finish(item.seconds))
        cache_entries.trim()
        return distributed.gather_shards(found)

    # The run's own tolerance holds unless another is given.
    tolerance = config.tolerance if "tolerance" in config.model_fields_set else model.record.settings["tolerance"]
    scorer = EventScorer(annotated, model.record.classes, tolerance)
    return Evaluator("events", scorer, selection.screen(wanted), data.skipped).run(infer, target)
