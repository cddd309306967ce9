"""Opens data of which some part was given as a URL, through a local mirror."""

import fnmatch
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from reelwright.config.data import DataConfig
from reelwright.data.sources.annotated.video_source import map_base_sources
from reelwright.data.sources.arrays.named import ARRAY_SUFFIXES
from reelwright.data.sources.dataset import ExampleTable
from reelwright.data.sources.lists.sheet import LIST_SUFFIXES
from reelwright.data.sources.names import is_video_name
from reelwright.data.sources.records.examples import is_record_name, shard_pattern
from reelwright.data.sources.remote_mirror import RemoteMirror, resolve_placeholder
from reelwright.io import remote
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.urls import storage_url
from reelwright.media.pictures import IMAGE_SUFFIXES
from reelwright.media.video_source import VideoFile

_READ_BESIDE_VIDEOS = (*IMAGE_SUFFIXES, *LIST_SUFFIXES, ".json", ".xml", ".mdb")


def has_url(data: object, settings: DataConfig) -> bool:
    return any(map(storage_url, (data, settings.root, settings.masks, settings.labels)))


def open_remote(data: Any, settings: DataConfig, open_local: Callable[[Any, DataConfig], ExampleTable]) -> ExampleTable:
    local = settings
    mirrors = []
    url = storage_url(data)
    with ExitStack() as stack:

        def local_path(mirror: RemoteMirror, name: str = "") -> Path:
            mirrors.append(mirror)
            stack.enter_context(remote.show_as_url(mirror.url, mirror.folder))
            return mirror.folder / name

        if root := storage_url(settings.root):
            local = local.replace(root=local_path(_mirror_folder(root, " Correct --root.")))
        if masks := storage_url(settings.masks):
            local = local.replace(masks=local_path(_fetch_non_videos(_mirror_folder(masks, " Correct --masks."))))
        if labels := storage_url(settings.labels):
            local = local.replace(labels=local_path(*_mirror_data(labels, has_root=True)))
        table = open_local(local_path(*_mirror_data(url, settings.root is not None)) if url else data, local)

    def restore_urls(text: str) -> str:
        for mirror in mirrors:
            text = mirror.restore_urls(text)
        return text

    def restore_problem(problem: Problem) -> Problem:
        return replace(problem, path=restore_urls(problem.path), message=restore_urls(problem.message))

    table.name = restore_urls(table.name)
    table.opened_with = settings
    table.skipped = tuple(map(restore_problem, table.skipped))
    table.warnings = tuple(map(restore_problem, table.warnings))
    map_base_sources(table, lambda source: resolve_placeholder(source) if type(source) is VideoFile else source)
    return table.with_column("id", list(map(restore_urls, table.column("id"))))


def _mirror_folder(url: str, remedy: str) -> RemoteMirror:
    if not (objects := remote.list_recursive(url)):
        raise ReelwrightError(f"{url}: there is no such folder.{remedy}")
    return RemoteMirror(url, objects)


def _fetch_non_videos(mirror: RemoteMirror) -> RemoteMirror:
    """Downloads all that a reader may open, except video files."""
    others = [name for name in mirror.objects if not is_video_name(name)]
    if len(others) < len(mirror.objects):
        others = [name for name in others if name.lower().endswith(_READ_BESIDE_VIDEOS) or is_record_name(name)]
    mirror.fetch(others)
    return mirror


def _mirror_data(url: str, has_root: bool) -> tuple[RemoteMirror, str]:
    """Returns a mirror of what the URL names, and the name to open in it."""
    parent, _, name = url.rpartition("/")
    is_bucket = parent.endswith("/")
    if is_bucket or (stored := remote.stat_object(url)) is None:
        if objects := remote.list_recursive(url):
            return _fetch_non_videos(RemoteMirror(url, objects)), ""
        pattern = shard_pattern(name)
        siblings = {} if is_bucket else remote.list_folder(parent)
        shards = {key: entry for key, entry in siblings.items() if entry and fnmatch.fnmatchcase(key, pattern)}
        if not shards:
            raise ReelwrightError(f"{url}: there is no such file or folder. Check the bucket and the path.")
        return _fetch_non_videos(RemoteMirror(parent, shards, url)), name
    if is_video_name(name):
        return RemoteMirror(parent, {name: stored}, url), name
    if has_root or is_record_name(name) or name.lower().endswith(ARRAY_SUFFIXES):
        classes = remote.stat_object(f"{parent}/classInd.txt") if name.endswith(".txt") else None
        objects = {name: stored} | ({"classInd.txt": classes} if classes else {})
        return _fetch_non_videos(RemoteMirror(parent, objects, url)), name
    mirror = RemoteMirror(parent, remote.list_recursive(parent))  # a list's paths start from its folder
    mirror.fetch({name, "classInd.txt"} & mirror.objects.keys())
    return mirror, name
