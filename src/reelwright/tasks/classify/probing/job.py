"""Defines the job that computes a probe's features once, and solves each fit's head from them."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reelwright.data.loader.augmentation import Augmentation
from reelwright.data.loader.clips import ClipKey, ContentClips
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.splits.split import Fold
from reelwright.encoders.features.extraction import FeatureExtractor
from reelwright.engine import budget
from reelwright.io.files import write_csv
from reelwright.io.progress import format_count, format_list
from reelwright.runtime import distributed
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import Plan
from reelwright.tasks.classify.familiarity import Familiarity
from reelwright.tasks.classify.feeds import few_view_keys
from reelwright.tasks.classify.inference import as_float
from reelwright.tasks.classify.labels import LabelledVideos
from reelwright.tasks.classify.models.probe import TIERS, Probe
from reelwright.tasks.classify.probing import advice, planning, saliency
from reelwright.tasks.classify.probing.fitting import ClipFeatures, fit_head
from reelwright.tasks.classify.record import ClassifierRecord
from reelwright.tasks.classify.report import EVIDENCE, Advice
from reelwright.tasks.classify.scorer import VideoResult
from reelwright.tasks.classify.training import ClassifierJob

_EXPLAINED = 2
"""The report shows the evidence for this many right answers, and as many wrong ones."""


class ProbeJob(ClassifierJob):
    solved = True
    network: Probe
    spec: Preprocessing

    def _choose_batch_size(self) -> int:
        return 1  # it makes no steps

    def _clips_of(self, data: LabelledVideos) -> ContentClips:
        spec = self.spec
        backwards_from = data.backwards_from or len(data.pack)
        return ContentClips(
            data.pack, spec.sampling, spec.size, spec.views, Augmentation.of(self.config), 0, backwards_from
        )

    def _fixed_keys(self, data: LabelledVideos) -> list[ClipKey]:
        """Return the clips that are learnt from or scored. A long video that is only learnt from needs just a few."""
        rows = range(len(data.pack))
        if data is not self.dataset.held:
            return few_view_keys(self.spec, data.pack, rows)
        scored = [row for fold in self.partition.fits.values() for row in fold.val]
        return sorted({*few_view_keys(self.spec, data.pack, rows), *self.spec.view_keys(data.pack, scored)})

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        encoders = self.network.encoders.eval().requires_grad_(False).to(self.hardware.device)
        return FeatureExtractor(encoders, self.hardware, self.inputs.data.name, self.config.ray)

    def plan(self, measure: Callable[[float], budget.Speed], spent: Callable[[], float]) -> Plan:
        config = self.config
        steps = dict.fromkeys(self.partition.fits, 0)
        if self.inputs.input_spec:
            return Plan(steps, steps, 1, True, solved=True)
        keys = self._fixed_keys(self.data)
        count = len(keys) + (0 if self.dataset.held is self.data else len(self._fixed_keys(self.dataset.held)))
        setting = planning.setting(self.spec, self.hardware)
        timed = distributed.run_on_rank0(
            lambda: planning.timings(self._extractor, self._clips_of(self.data), keys, setting, spent)
        )
        tiers = TIERS if self.choice.may_choose_encoders else [list(self.network.encoders.encoders)]
        augmented = Augmentation.of(config) != Augmentation()
        fits = self.partition.fits
        choose = partial(
            planning.choose, fits=len(fits), timed=timed, clips=count, videos=len(self.data.pack), augmented=augmented
        )
        if config.ray:  # this machine's timings say nothing of the cluster's
            choice = choose(tiers, minutes=math.inf)
            minutes = None
        else:
            minutes = config.minutes or planning.usual_minutes(
                tiers, timed, count, len(self.data.pack), len(fits), augmented
            )
            choice = choose(tiers, minutes=minutes)
        self.network.keep(choice.encoders)
        return Plan(steps, steps, 1, True, choice.views, minutes, round(choice.seconds, 1), solved=True)

    def record_fields(self) -> dict[str, Any]:
        return super().record_fields() | {"architecture": self.network.encoders.architecture, "head_lr": None}

    def begin(self, record: ClassifierRecord, checkpoints: Path) -> None:
        self.network.keep((record.architecture or {})["encoders"])
        self._features = self._held_features = self._extract(self.data, record.plan.views)
        if self.dataset.held is not self.data:
            self._held_features = self._extract(self.dataset.held, 0)

    def _extract(self, data: LabelledVideos, views: int) -> ClipFeatures:
        rows = range(len(data.pack))
        # Every video gets random clips, whichever side it is on, so that another split has nothing to compute.
        keys = [*self._fixed_keys(data), *(ClipKey(row, epoch) for epoch in range(views) for row in rows)]
        few = set(few_view_keys(self.spec, data.pack, rows))
        learnt = np.array([key.epoch is not None or key in few for key in keys])
        features = self._extractor.features(self._clips_of(data), keys, self.network.pool)
        return ClipFeatures(data, keys, features, learnt)

    def solve(self, fit: str) -> dict[str, float]:
        videos = sorted(self.partition.fits[fit].train)
        out_of_fold = fit_head(self.network.head.cpu(), self._features, videos, self.config.balance)
        truth = self.data.truth(np.array(videos))
        return {"inner_accuracy": float(truth[np.arange(len(truth)), out_of_fold.argmax(1)].mean())}

    def _logits(self, rows: list[int]) -> tuple[Tensor, list[ClipKey]]:
        held = self._held_features
        places = held.places(rows, fixed=True)
        with torch.no_grad():
            return self.network.head.eval().cpu()(held.features[places]), [held.keys[place] for place in places]

    def examples(self, fit: str, results: Mapping[int, VideoResult]) -> dict[str, Tensor]:
        """Draw the evidence for the first fit's most confident right answers of different classes, and wrong ones."""
        if fit != next(iter(self.partition.fits)):
            return {}
        held = self.dataset.held
        clips = self._clips_of(held)
        device = self.hardware.device
        chosen: dict[bool, dict[int, int]] = {True: {}, False: {}}
        for row in sorted(results, key=lambda row: -results[row].probabilities.max()):
            guess = int(results[row].probabilities.argmax())
            if len(same := chosen[bool(held.truth(np.array([row]))[0, guess])]) < _EXPLAINED:
                same.setdefault(guess, row)
        pictures = {}
        for guess, row in (*chosen[True].items(), *chosen[False].items()):
            logits, keys = self._logits([row])
            frames = as_float(clips.load(keys[int(logits[:, guess].argmax())]).frames)
            with self.hardware.autocast():
                found = saliency.evidence_maps(self.network.eval().to(device), frames.to(device), guess)
            if found:
                shape = held.pack.video(row).size if not self.spec.views.crops else self.spec.size
                pictures[f"{EVIDENCE}{row}"] = saliency.draw_evidence(frames[found[1]], found[0].float().cpu(), shape)
        return pictures

    def conclude(self, record: ClassifierRecord) -> None:
        clips = self._features
        places = clips.places(self._final_rows, learnt=True, fixed=True)
        scenes = clips.features[:, self.network.scene_features][places]
        self.familiarity = Familiarity.of(scenes, self._scene_groups(clips.rows_at(places)))

    def write_files(self, folder: RunFolder) -> None:
        super().write_files(folder)
        head = self.network.head.cpu()
        config = self.config
        clips, held = self._features, self._held_features
        issues = advice.label_issues(self.data, advice.out_of_fold_probabilities(head, clips, config.balance))
        folds = [Fold(fold.train, self.partition.counted(fold.val)) for fold in self.partition.split.folds]
        if held is clips:
            folds = list(advice.curve_folds(clips, folds, config.seed))
        else:
            issues += advice.label_issues(held.data, held.probabilities(head, range(len(held.data.pack))))
        issues.sort(key=lambda issue: issue.support)
        write_csv(folder.label_issues, *advice.issue_table(issues))
        curve = advice.learning_curve(head, clips, held, folds, config.balance, config.seed)
        self.advice = Advice(issues, curve, len(folds))

    def subject(self, plan: Plan) -> str:
        return f"a probe on {self._encoder_names}" + (
            f", with {format_count(plan.views, 'random clip')} more of each video," if plan.views else ""
        )

    @property
    def _encoder_names(self) -> str:
        return format_list(list(self.network.encoders.encoders), 20)

    def facts(self, record: ClassifierRecord) -> dict[str, str]:
        videos = format_count(len(self._final_rows), record.noun)
        return {
            "Model": f"{record.model} on {record.weights['source']}" if record.weights else str(record.model),
            "Encoders": self._encoder_names,
            "Input": str(self.spec),
            "Training": f"Ridge regression on {videos}, calibrated on their out-of-fold predictions",
        }
