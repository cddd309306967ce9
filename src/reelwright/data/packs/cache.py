"""Packs data into the user's cache, so that the next run finds it there."""

import os

from reelwright.config.data import PackSettings
from reelwright.data.packs.layout import FORMAT_VERSION
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.writer import write_pack
from reelwright.data.sources.dataset import Dataset
from reelwright.io import cache_entries
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import warn
from reelwright.io.remote_cache import entry_folder
from reelwright.io.urls import storage_url

_KEEP_DAYS = 30


def cached_pack(data: Dataset, settings: PackSettings, skip_bad: bool, ray: str | None = None) -> Pack:
    """Return the data's pack from the cache, after packing what is new. Data that is a pack is used as it is.

    Each source has one entry, which all its parts share, so an edited list costs only its new videos. Another command
    may be reading what this one does not use, so that stays for a while.
    """
    if isinstance(data, Pack):
        check_pack_settings(data, settings)
        return data
    source = storage_url(data.name) or os.path.abspath(data.name)
    entry = entry_folder("packs", source, settings.framed_as(data.opened_with), FORMAT_VERSION)
    cache_entries.use(entry, storage_url(data.name) or data.name, cache_entries.PACK_FILES)
    pack = write_pack(data, entry, settings, skip_bad=skip_bad, keep_days=_KEEP_DAYS, ray=ray)
    cache_entries.trim()
    return pack


def check_pack_settings(pack: Pack, wanted: PackSettings) -> None:
    """Raise if the pack is framed otherwise than the model needs, and warn if its frames are too small."""
    packed = pack.settings
    remedy = "Give the original videos, or pack them again."
    if wanted.region and wanted.region != packed.region:
        region = ",".join(map(str, wanted.region))
        raise ReelwrightError(f"{pack.name}: was not packed with --region {region}, which the model needs. {remedy}")
    if wanted.deinterlace == "always" and packed.deinterlace != "always":
        raise ReelwrightError(f"{pack.name}: was not packed with --deinterlace, as the model's videos were. {remedy}")
    if wanted.short_side > packed.short_side and pack.array("source_height").max() > pack.array("height").max():
        warn(
            f"{pack.name}: has a short side of {packed.short_side}, so its frames are enlarged for this model. {remedy}"
        )
