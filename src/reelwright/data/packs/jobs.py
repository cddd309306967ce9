"""Runs the jobs of packing on this machine."""

import hashlib
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass

from reelwright.config.data import PackSettings
from reelwright.data.packs.tracks import Job, Track, make_tracks
from reelwright.io.errors import Problem
from reelwright.io.limits import DECODER_SILENCE_SECONDS
from reelwright.io.machine import usable_cores
from reelwright.io.processes import ProcessFailure, map_in_processes
from reelwright.media.container import unreadable
from reelwright.media.subclip import Span


@dataclass(frozen=True)
class JobResult:
    tracks: Sequence[Track | Problem]
    crashed: bool = False

    @property
    def failed(self) -> bool:
        return all(isinstance(track, Problem) for track in self.tracks)


def track_key(version: str, span: Span | None, settings: PackSettings) -> str:
    return hashlib.sha256(ascii((version, span, settings)).encode()).hexdigest()[:24]


def encode_locally(jobs: Sequence[Job], processes: int | None = None) -> Generator[JobResult, None, None]:
    """Yield one result for each job, in order."""
    processes = max(1, min(processes or usable_cores(), len(jobs)))
    with closing(map_in_processes(make_tracks, jobs, processes, DECODER_SILENCE_SECONDS)) as results:
        for job, tracks in zip(jobs, results, strict=True):
            if isinstance(tracks, ProcessFailure):
                problem = unreadable(job.original.name, f"the decoder {tracks.cause}").problem
                yield JobResult([problem] * len(job.keys), crashed=True)
            else:
                yield JobResult(tracks)
