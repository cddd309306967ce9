"""Opens data of which some part was given as a URL, by opening its local stand-ins."""

import fnmatch
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from reelwright.config.settings import DataSettings
from reelwright.data.sources.annotated.video_source import Annotated
from reelwright.data.sources.arrays.named import ARRAY_SUFFIXES
from reelwright.data.sources.dataset import ExampleTable
from reelwright.data.sources.lists.sheet import LIST_SUFFIXES
from reelwright.data.sources.names import is_video_name
from reelwright.data.sources.records.examples import is_record_name
from reelwright.data.sources.skeleton import Skeleton, as_stored
from reelwright.io import remote
from reelwright.io.errors import ReelwrightError
from reelwright.io.urls import url_of
from reelwright.media.excerpt import Excerpt
from reelwright.media.pictures import IMAGE_SUFFIXES
from reelwright.media.video_source import VideoFile, VideoSource

_READ_BESIDE_VIDEOS = (*IMAGE_SUFFIXES, *LIST_SUFFIXES, ".json", ".mdb")


def names_a_url(data: object, settings: DataSettings) -> bool:
    return any(map(url_of, (data, settings.root, settings.masks, settings.labels)))


def open_remote(
    data: Any, settings: DataSettings, open_local: Callable[[Any, DataSettings], ExampleTable]
) -> ExampleTable:
    local, used, url = settings, [], url_of(data)
    with ExitStack() as naming:

        def stand_in(skeleton: Skeleton, name: str = "") -> Path:
            used.append(skeleton)
            naming.enter_context(remote.named_as(skeleton.url, skeleton.folder))
            return skeleton.folder / name

        if root := url_of(settings.root):
            local = replace(local, root=stand_in(_folder(root, " Correct --root.")))
        if masks := url_of(settings.masks):
            local = replace(local, masks=stand_in(_filled(_folder(masks, " Correct --masks."))))
        if labels := url_of(settings.labels):
            local = replace(local, labels=stand_in(*_data(labels, has_root=True)))
        table = open_local(stand_in(*_data(url, settings.root is not None)) if url else data, local)

    def named(text: str) -> str:
        for skeleton in used:
            text = skeleton.named(text)
        return text

    table.name, table.opened_with = named(table.name), settings
    table.skipped, table.warnings = (
        tuple(replace(problem, path=named(problem.path), message=named(problem.message)) for problem in problems)
        for problems in (table.skipped, table.warnings)
    )
    table.change_ids(named)
    table.change_footage(_stored)
    return table


def _stored(video_source: VideoSource) -> Any:
    if isinstance(video_source, Excerpt):
        return replace(video_source, original=_stored(video_source.original))
    if isinstance(video_source, Annotated):
        return replace(video_source, video=_stored(video_source.video))
    return as_stored(video_source) if type(video_source) is VideoFile else video_source


def _folder(url: str, remedy: str) -> Skeleton:
    if not (objects := remote.objects_below(url)):
        raise ReelwrightError(f"{url}: there is no such folder.{remedy}")
    return Skeleton(url, objects)


def _filled(skeleton: Skeleton) -> Skeleton:
    """With all that a reader may open, but for video files."""
    others = [name for name in skeleton.objects if not is_video_name(name)]
    if len(others) < len(skeleton.objects):
        others = [name for name in others if name.lower().endswith(_READ_BESIDE_VIDEOS) or is_record_name(name)]
    skeleton.fetch(others)
    return skeleton


def _data(url: str, has_root: bool) -> tuple[Skeleton, str]:
    above, _, name = url.rpartition("/")
    is_bucket = above.endswith("/")
    if is_bucket or (stored := remote.status(url)) is None:
        if objects := remote.objects_below(url):
            return _filled(Skeleton(url, objects)), ""
        # train-*, train@10, or the stem of shards
        pattern = name if re.search(r"[*?]", name) else re.sub(r"@\d+$", "", name) + "-[0-9]*-of-[0-9]*"
        beside = {} if is_bucket else remote.entries(above)
        if not (shards := {n: one for n, one in beside.items() if one and fnmatch.fnmatchcase(n, pattern)}):
            raise ReelwrightError(f"{url}: there is no such file or folder. Check the bucket and the path.")
        return _filled(Skeleton(above, shards, url)), name
    if is_video_name(name):
        return Skeleton(above, {name: stored}, url), name
    if has_root or is_record_name(name) or name.lower().endswith(ARRAY_SUFFIXES):
        classes = remote.status(f"{above}/classInd.txt") if name.endswith(".txt") else None
        return _filled(Skeleton(above, {name: stored} | ({"classInd.txt": classes} if classes else {}), url)), name
    skeleton = Skeleton(above, remote.objects_below(above))  # a list's paths start from its folder
    skeleton.fetch({name, "classInd.txt"} & skeleton.objects.keys())
    return skeleton, name
