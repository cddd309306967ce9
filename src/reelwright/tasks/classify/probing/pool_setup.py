"""Builds the pool of clips for `review`, with the clip and the encoders that `train` would take."""

import time
from typing import Any

from reelwright.config.data import PackSettings
from reelwright.data.loader.mixing import Mix
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.packs.cache import cached_pack
from reelwright.data.sources.dataset import Dataset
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


def is_plain_probe(model: Any) -> bool:
    """Tell whether a model's encoders are as they were published, so that its features serve a new fit too."""
    record = model.record
    return bool(record.plan.solved and isinstance(model.module, probe.Probe) and not record.settings.get("weights"))


def build_pool(data: Dataset, config: ClassifyTrainConfig, like: ClassifierModel | None = None) -> ClipPool:
    """Pack the clips, and leave out the bad ones. No features are computed yet. `like` is a plain probe to follow."""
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
        work = probe.TIERS, timed, len(keys), len(pack), _FITS
        network.keep(planning.choose(*work, planning.usual_minutes(*work, augmented=False), augmented=False).encoders)
    return pool
