"""Checks and fingerprints videos whose frames will be read from their originals, and so need no packing."""

from dataclasses import asdict

from reelwright.config.data import PackSettings, SurveySettings
from reelwright.data.packs.cache import cached_pack
from reelwright.data.packs.reader import Pack, PackedSource
from reelwright.data.sources.dataset import Dataset


def cached_survey(data: Dataset, settings: PackSettings, skip_bad: bool, ray: str | None = None) -> Pack:
    """Return a pack for its index alone, which has the times, warnings and signatures that `cached_pack` would give.

    It holds no pictures, unless some of the data was packed already.
    """
    is_packed = isinstance(data, Pack) or any(isinstance(example.footage, PackedSource) for example in data)
    return cached_pack(data, settings if is_packed else SurveySettings(**asdict(settings)), skip_bad, ray)
