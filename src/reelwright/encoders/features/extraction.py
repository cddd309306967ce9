"""Gets the features of a pack's clips: from the cache, or else from this run's devices or a Ray cluster."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import torch
from torch import Tensor

from reelwright.data.loader.batches import ClipLoader, batched
from reelwright.data.loader.clips import ClipKey, ContentClips
from reelwright.encoders.features.base import Series
from reelwright.encoders.features.cache import FeatureCache
from reelwright.encoders.features.catalogue import EncoderSet
from reelwright.encoders.features.clip import ClipAnalysis
from reelwright.io import cache_entries
from reelwright.io.errors import ReelwrightError
from reelwright.io.processes import prefetch_map
from reelwright.io.progress import ProgressBar, info
from reelwright.io.ray_cluster import RETRIES, connect_to_ray, cores_per_node
from reelwright.media.video_source import hash_parts
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware

Outputs = dict[str, Series]
"""Features over time, by the name of their encoder."""
_Job = tuple[Tensor, list[str]]
"""A batch of uint8 clips, and the encoders to run on it."""

_BATCH_SIZES = {"cpu": 1, "mps": 4, "cuda": 8}
_LEAST_ON_RAY = 2
"""Each task loads the encoders anew."""
_TASKS_AHEAD_PER_WORKER = 2


class FeatureExtractor:
    def __init__(self, encoders: EncoderSet, hardware: Hardware, source: str, ray: str | None = None) -> None:
        """`source` names the data, as `reelwright cache` shows it."""
        self.cache = FeatureCache(source)
        self._encoders = encoders
        self._hardware = hardware
        self._ray = ray
        self._batch_size = max(_BATCH_SIZES[hardware.device], _LEAST_ON_RAY if ray else 1)
        self.identities = {
            name: f"{identity} {hardware.arithmetic}" for name, identity in encoders.identities().items()
        }

    def _key(self, digest: str, name: str) -> str:
        return hash_parts(digest, self.identities[name])

    def is_cached(self, digest: str, name: str) -> bool:
        return self._key(digest, name) in self.cache

    def features(
        self, clips: ContentClips, keys: Sequence[ClipKey], reduce: Callable[[Outputs], Tensor], announce: bool = True
    ) -> Tensor:
        """Return a row for each clip, which `reduce` makes from a batch of one. Each process does its share."""
        own = distributed.shard(keys)
        digests = [clips.digest(key) for key in own]
        rows: dict[int, Tensor] = {}
        missing: dict[int, list[str]] = {}
        for place, digest in enumerate(digests):
            found = self._cached(digest)
            if absent := [name for name in self._encoders.encoders if name not in found]:
                missing[place] = absent
            else:
                rows[place] = reduce(found)
        cached = round(distributed.all_reduce_sum([len(rows)])[0])
        if cached and announce:
            info(f"The cache has the features of {cached:,} of {len(keys):,} clips.")
        if missing:
            batches = batched(list(missing), self._batch_size)
            names = [list(dict.fromkeys(name for place in batch for name in missing[place])) for batch in batches]
            computed = self._compute(clips, [[own[place] for place in batch] for batch in batches], names)
            with ProgressBar("Features", len(missing)) as bar, closing(computed):
                for batch, outputs in zip(batches, computed, strict=True):
                    for number, place in enumerate(batch):
                        fresh = self._store(digests[place], outputs, number, clips.pack[own[place].row].id)
                        rows[place] = reduce(self._cached(digests[place], skip=fresh) | fresh)
                    bar.advance(len(batch))
            cache_entries.trim()
        # One tensor travels between processes far faster than a list of rows.
        shards = distributed.all_gather(torch.cat([rows.pop(place) for place in range(len(own))]) if own else None)
        return _interleaved([shard for shard in shards if shard is not None])

    def _cached(self, digest: str, skip: Iterable[str] = ()) -> Outputs:
        names = [name for name in self._encoders.encoders if name not in skip]
        return {name: series for name in names if (series := self.cache.get(self._key(digest, name))) is not None}

    def _store(self, digest: str, outputs: Outputs, number: int, video: str) -> Outputs:
        """Cache one clip of a batch, and return its outputs."""
        clip = {name: {part: values[[number]] for part, values in series.items()} for name, series in outputs.items()}
        for name, series in clip.items():
            if not all(values.isfinite().all() for values in series.values()):
                raise ReelwrightError(
                    f"{video}: its features from {name} are not finite. Give --precision fp32, or other --encoders."
                )
            self.cache.put(self._key(digest, name), series)
        return clip

    def _compute(self, clips: ContentClips, batches: list[list[ClipKey]], names: list[list[str]]) -> Any:
        loader = ClipLoader(clips, self._batch_size, self._hardware.workers)
        with closing(loader), closing(loader.load(batches)) as loaded:
            jobs = zip((batch.frames for batch in loaded), names, strict=True)
            if self._ray:
                yield from _encode_on_ray(self._encoders, self._hardware, jobs, self._ray, len(batches))
            else:
                yield from encode_clips(self._encoders, self._hardware, jobs)

    def timings(self, clips: ContentClips, keys: Sequence[ClipKey]) -> Iterator[tuple[str, float]]:
        """Yield each encoder's seconds a clip on this process. The first bears the loading, and all that they share."""
        hardware = self._hardware
        before = time.monotonic()
        frames = torch.stack([clips.load(key).frames for key in keys[: self._batch_size]])
        clip = ClipAnalysis(frames.to(hardware.device).float() / 255)
        for name, encoder in self._encoders.encoders.items():
            with torch.no_grad(), hardware.autocast():
                _on_cpu(encoder(clip))
                if hardware.device != "cpu":  # a GPU's first pass chooses its kernels
                    before = time.monotonic()
                    _on_cpu(encoder(clip))
            yield name, (time.monotonic() - before) / len(frames)
            before = time.monotonic()


def _interleaved(shards: list[Tensor]) -> Tensor:
    if len(shards) == 1:
        return shards[0]
    rows = shards[0].new_empty(sum(map(len, shards)), *shards[0].shape[1:])
    for rank, shard in enumerate(shards):
        rows[rank :: len(shards)] = shard
    return rows


def _on_cpu(series: Mapping[str, Tensor]) -> Series:
    return {part: values.float().cpu() for part, values in series.items()}


def _encode(encoders: EncoderSet, hardware: Hardware, frames: Tensor, names: list[str]) -> Outputs:
    with torch.no_grad(), hardware.autocast():
        outputs = encoders.eval().to(hardware.device)(frames.to(hardware.device).float() / 255, names)
    return {name: _on_cpu(series) for name, series in outputs.items()}


def encode_clips(encoders: EncoderSet, hardware: Hardware, jobs: Iterable[_Job]) -> Iterator[Outputs]:
    """Yield the outputs of each job. On a CPU, each core has its own."""
    if hardware.device != "cpu":
        yield from (_encode(encoders, hardware, *job) for job in jobs)
        return
    with hardware.side_by_side() as threads:
        yield from prefetch_map(lambda job: _encode(encoders, hardware, *job), jobs, threads, threads)


def _encode_on_ray(
    encoders: EncoderSet, hardware: Hardware, jobs: Iterable[_Job], address: str, count: int
) -> Iterator[Outputs]:
    """Send the clips themselves, so that the nodes need neither the videos nor the cache nor a download."""
    with connect_to_ray(address, count) as ray:
        gpus = int(ray.cluster_resources().get("GPU", 0))
        on_nodes = Hardware("cuda" if gpus else "cpu", hardware.precision, 0, hardware.int8 and not gpus)
        encode = ray.remote(max_retries=RETRIES, num_gpus=min(1, gpus), max_calls=0)(_encode)
        shared = ray.put(encoders.cpu())
        encoders.to(hardware.device)
        ahead = _TASKS_AHEAD_PER_WORKER * max(1, gpus or sum(cores_per_node(ray)))
        waiting: deque[Any] = deque()
        for job in jobs:
            waiting.append(encode.remote(shared, on_nodes, *job))
            if len(waiting) >= ahead:
                yield ray.get(waiting.popleft())
        yield from map(ray.get, waiting)
