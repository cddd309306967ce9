"""Measures a pack with the index of a million videos. Run: python benchmarks/million.py SCRATCH [--train]

The rows are synthetic. Each has its own name, label, digest and picture hashes, and points to one of 64 real
two-second videos in one of 1,000 shards, which are links to a single file. The index takes 7.2 GB of SCRATCH, or 2.4 GB
with --frames 12, and is made only once.
"""

import argparse
import hashlib
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

import reelwright as rw
from reelwright.data.packs import checksums, layout
from reelwright.data.sources.moving_shapes import draw_moving_shapes
from reelwright.io.files import write_json

CLASSES, VIDEOS_A_SHARD, BATCH = 400, 1000, 8


def synthetic_batches(real, videos):
    for start in range(0, videos, layout.ROWS_PER_BATCH):
        rows, rng = range(start, min(videos, start + layout.ROWS_PER_BATCH)), np.random.default_rng(start)
        table = real.take([row % len(real) for row in rows])
        labels = [f"class{row * CLASSES // videos}" for row in rows]
        ids = [f"{label}/clip_{row:07d}.mp4" for label, row in zip(labels, rows, strict=True)]
        own = {
            "id": ids,
            "labels": [[label] for label in labels],
            "source": [f"/data/videos/{id_}" for id_ in ids],
            "key": [f"{row:024x}" for row in rows],
            "shard": [f"shard-{row // VIDEOS_A_SHARD:06d}.tar" for row in rows],
            "source_digest": [rng.bytes(16).hex() for _ in rows],
            **{name: [rng.bytes(len(real[name][0].as_py())) for _ in rows] for name in ("hashes", "scene")},
        }
        columns = [pa.array(own[f.name], f.type) if f.name in own else table[f.name] for f in layout.INDEX_SCHEMA]
        yield from pa.Table.from_arrays(columns, schema=layout.INDEX_SCHEMA).combine_chunks().to_batches()


def make_pack(scratch, folder, videos, frames):
    draw_moving_shapes(scratch / "shapes", 16, size=256, frames=frames)
    small = rw.pack(scratch / "shapes", scratch / "shapes.pack")
    real = pa.ipc.open_file(small.path / small.manifest["index"]).read_all()
    tars = {record["name"]: (small.path / record["name"]).read_bytes() for record in small.manifest["shards"]}
    starts = dict(zip(tars, itertools.accumulate(map(len, tars.values()), initial=0), strict=False))
    offsets = [starts[name] + at for name, at in zip(small.column("shard"), small.column("offset"), strict=True)]
    real = real.set_column(real.column_names.index("offset"), "offset", pa.array(offsets, pa.uint64()))

    folder.mkdir(exist_ok=True)
    (folder / layout.MARKER).touch()
    (scratch / "shard.tar").write_bytes(shard := b"".join(tars.values()))
    names = [f"shard-{number:06d}.tar" for number in range(-(-videos // VIDEOS_A_SHARD))]
    for name in names:
        (folder / name).unlink(missing_ok=True)
        os.link(scratch / "shard.tar", folder / name)

    tracks = (batch.select(layout.TRACK_SCHEMA.names) for batch in synthetic_batches(real, videos))
    sums = "".join(checksums.row_crc32(batch.slice(row, 1)) for batch in tracks for row in range(len(batch)))
    index = folder / "index-synthetic.arrow"
    with pa.ipc.new_file(index, layout.INDEX_SCHEMA.with_metadata({checksums.ROW_CRC32_KEY: sums})) as file:
        for batch in synthetic_batches(real, videos):
            file.write_batch(batch)
    with pa.memory_map(str(index)) as mapped, index.open("rb") as file:
        column_sums = checksums.column_crc32s(pa.ipc.open_file(mapped).read_all())
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    record = {"bytes": len(shard), "sha256": hashlib.sha256(shard).hexdigest()}
    changed = {
        "videos": videos,
        "classes": {f"class{number}": videos // CLASSES for number in range(CLASSES)},
        "index": index.name,
        "index_sha256": digest,
        "index_crc32": column_sums,
        "shards": [record | {"name": name} for name in names],
    }
    write_json(folder / layout.MANIFEST, checksums.add_checksum(small.manifest | changed))


def forget_pages(folder):
    """So that the index is read from the disk, as after a restart. Only Linux can."""
    for path in folder.glob("index-*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def state(process):
    """Its own memory is what no other process maps. Resident memory also counts the libraries that all share."""
    memory = process.memory_full_info()
    return f"{memory.uss / 1e6:.0f} MB own, {memory.rss / 1e6:.0f} MB resident, {process.num_fds()} files"


@contextmanager
def timed(title):
    started = time.monotonic()
    yield
    print(f"  {title}: {time.monotonic() - started:.2f} s")


def load(folder, clips, workers, start_method):
    """In a process of its own, so that every figure starts from nothing."""
    multiprocessing.set_start_method(start_method, force=True)
    with timed("Import what opens data"):
        open_dataset = rw.open_dataset
    with timed("Open the pack"):
        pack = open_dataset(folder)
    with timed("Import torch"):
        clip_dataset, clip_loader = rw.ClipDataset, rw.clip_loader
    with timed("First batch"):
        loader = clip_loader(clip_dataset(pack, frames=8, stride=4, size=112, train=True), BATCH, workers)
        next(batches := iter(loader))
    marks = {min(clips, mark) // BATCH for mark in (clips // 50, clips // 5, clips // 2, clips)}
    for number, _ in zip(range(2, clips // BATCH + 1), batches, strict=False):
        if number in marks:
            children = (psutil.Process(child.pid) for child in multiprocessing.active_children())
            print(f"  After {number * BATCH:,} clips. Main: {state(psutil.Process())}.", end=" ")
            print(f"Workers: {'; '.join(map(state, children))}.", flush=True)
    loader.close()


TELLING_THE_FIRST_STEP = """
import sys, time
from reelwright.io.machine import take_over_process
take_over_process()
from reelwright.cli.main import main
from reelwright.engine.train_step import TrainStep

def step(*arguments, own=TrainStep.step, started=float(sys.argv.pop(1)), **more):
    print(f"train, until its first step begins: {time.time() - started:.1f} s", flush=True)
    TrainStep.step = own
    return own(*arguments, **more)

TrainStep.step = step
sys.exit(main())
"""


def train(folder, scratch, model):
    """It is stopped after its first step."""
    out, started, peak = scratch / "run", time.monotonic(), 0
    flags = ["--steps", "100000", "--frames", "8", "--size", "112", "--no-pretrained", "--checkpoint-steps", "1"]
    flags += ["--model", model]
    command = [sys.executable, "-c", TELLING_THE_FIRST_STEP, str(time.time())]
    command += ["train", folder, "--out", out, "--overwrite", *flags]
    for path in out.glob("checkpoints/*"):
        path.unlink()
    with psutil.Popen(command) as process:
        while process.poll() is None and not any(out.glob("checkpoints/*.last.safetensors")):
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        seconds, status = time.monotonic() - started, process.poll()
        if status is not None:
            raise subprocess.CalledProcessError(status, command)
        cpu = sum(process.cpu_times()[:2])
        process.kill()
    print(f"train, until its first step is saved: {seconds:.1f} s ({cpu:.0f} s of CPU), {peak / 1e6:.0f} MB at most")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--videos", type=int, default=1_000_000)
    parser.add_argument("--frames", type=int, default=60, help="of each video")
    parser.add_argument("--clips", type=int, default=50_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--train", action="store_true", help="time `reelwright train` up to its first step instead")
    parser.add_argument("--model", default="motion-resnet18", help="to train")
    parser.add_argument("--load", help=argparse.SUPPRESS)
    given = parser.parse_args()
    folder = given.scratch / f"{given.videos}.pack"
    if given.load:
        return load(folder, given.clips, given.workers, given.load)
    if not (folder / layout.MANIFEST).exists():
        make_pack(given.scratch, folder, given.videos, given.frames)
    index = folder / json.loads((folder / layout.MANIFEST).read_text())["index"]
    print(f"The index takes {index.stat().st_size / 1e9:.1f} GB. Load average: {os.getloadavg()[0]:.1f}", flush=True)
    if given.train:
        return train(folder, given.scratch, given.model)
    few = min(given.clips, 800)
    for cold, method, clips in ((True, "fork", few), (False, "spawn", few), (False, "fork", given.clips)):
        print(f"Workers by {method}, the index {'not ' * cold}read before:", flush=True)
        if cold:
            forget_pages(folder)
        subprocess.run([sys.executable, *sys.argv, f"--load={method}", f"--clips={clips}"], check=True)
    return None


if __name__ == "__main__":
    main()
