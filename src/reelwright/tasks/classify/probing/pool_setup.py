"""Builds the pool of clips for `review`, with the clip and the encoders that `train` would take."""

import time
from collections.abc import Sequence
from typing import Any

from reelwright.config.data import DataConfig, PackSettings
from reelwright.data.loader.mixing import Mix
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.packs.cache import cached_pack
from reelwright.data.sources.dataset import Dataset
from reelwright.encoders.features.catalogue import describe
from reelwright.encoders.features.extraction import FeatureExtractor
from reelwright.engine.job import TrainingInputs
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.classify.config import ClassifyTrainConfig
from reelwright.tasks.classify.model import ClassifierModel
from reelwright.tasks.classify.models import probe
from reelwright.tasks.classify.network import ModelChoice, NetworkSetup
from reelwright.tasks.classify.probing import planning
from reelwright.tasks.classify.probing.pool import ClipPool

_FITS = 6
"""Five folds, and the fit on all the data."""


def can_follow(model: Any, encoders: Sequence[str] | None, config: DataConfig) -> bool:
    """Tell whether a model's features serve a new fit too: it is a probe on published weights, and as asked for."""
    record = model.record
    if not (record.plan.solved and isinstance(model.module, probe.Probe)) or record.settings.get("weights"):
        return False
    has_encoders = not encoders or describe(encoders)["encoders"] == list(model.module.encoders.encoders)
    return bool(has_encoders and model.framing.framed_as(config) == model.framing)


def build_pool(
    data: Dataset, config: ClassifyTrainConfig, like: ClassifierModel | None = None, more: int = 0
) -> ClipPool:
    """Pack the clips, and leave out the bad ones. No features are computed yet.

    `like` is a probe to follow. The encoders are chosen for `more` clips that are still to come.
    """
    hardware = Hardware.detect(config.device, config.precision)
    if like:
        spec = like.clip_spec("`review`")
        return ClipPool(cached_pack(data, spec.pack, skip_bad=True), spec, like.module, hardware)
    pack = cached_pack(data, PackSettings(), skip_bad=True)
    started = time.monotonic()
    choice = ModelChoice.resolve(TrainingInputs(config.replace(model=probe.NAME), pack, None, None, None, Mix()))
    input_spec = choice.input_spec(pack)
    network = NetworkSetup(choice, ("a", "b"), input_spec).network
    assert isinstance(input_spec, Preprocessing)
    assert isinstance(network, probe.Probe)
    pool = ClipPool(pack, input_spec, network, hardware)
    if choice.may_choose_encoders:
        keys = pool.keys(range(len(pack)))
        extractor = FeatureExtractor(network.encoders, hardware, pack.name)
        setting = planning.setting(input_spec, hardware)
        timed = planning.timings(extractor, pool.clips, keys, setting, lambda: time.monotonic() - started)
        work = probe.TIERS, timed, len(keys) + more, len(pack) + more, _FITS
        network.keep(planning.choose(*work, planning.usual_minutes(*work, augmented=False), augmented=False).encoders)
    return pool
