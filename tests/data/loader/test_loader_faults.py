"""A loader's worker dies, or finds too little shared memory."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys

import psutil
import pytest

import reelwright as rw

pytestmark = pytest.mark.slow
TINY = ["--model=ir-csn-26", "--no-pretrained", "--frames=4", "--size=32", "--precision=fp32", "--batch-size=4"]
HANG_SECONDS = 120

# Its own /dev/shm is seen by no other process, and ends with it.
WITH_SMALL_SHM = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m tmpfs /dev/shm && exec "$@"', "sh"]
SMALL_SHM = """
import json, shutil, sys
import reelwright as rw

def epoch(loader):
    return [int(batch.frames.sum()) for batch in loader]

clips = rw.ClipDataset(sys.argv[1], 8, size=112, train=True)
told = {"alone": epoch(rw.clip_loader(clips, 4, workers=0)), "fewer": epoch(rw.clip_loader(clips, 4, workers=4))}
loader = rw.clip_loader(clips, 4, workers=2)
with open("/dev/shm/another-program", "wb") as file:
    file.write(bytes(shutil.disk_usage("/dev/shm").free - 500_000))
try:
    epoch(loader)
except rw.ReelwrightError as error:
    told["error"] = str(error)
print(json.dumps(told))
"""


@pytest.mark.parametrize(
    ("number", "cause"),
    [
        (signal.SIGKILL, "was killed, which the system does when memory runs out. Lower --workers"),
        (signal.SIGBUS, "shared memory.*--shm-size"),
        (signal.SIGSEGV, "died of SIGSEGV.*--workers 0"),
    ],
)
def test_a_dead_worker_ends_the_epoch_with_its_cause_and_the_next_one_is_whole(shapes, number, cause):
    others = set(multiprocessing.active_children())
    loader = rw.clip_loader(rw.ClipDataset(shapes, 4, size=32), 1, workers=2)
    next(batches := iter(loader))
    first, second = set(multiprocessing.active_children()) - others
    os.kill(first.pid, number)
    with pytest.raises(rw.ReelwrightError, match=rf"^A loader worker \(process {first.pid}\) .*{cause}"):
        list(batches)
    assert not second.is_alive()
    assert len(list(loader)) == 40
    loader.close()


def test_train_stops_when_a_worker_dies_and_leaves_no_process(shapes, tmp_path):
    pack, run = rw.pack(shapes, tmp_path / "pack").path, tmp_path / "run"
    arguments = ["train", pack, "--out", run, *TINY, "--steps=100000", "--workers=2", "--checkpoint-steps=1"]
    with psutil.Popen([sys.executable, "-m", "reelwright", *arguments], stderr=subprocess.PIPE, text=True) as train:
        try:
            while not any(run.glob("checkpoints/*.last.safetensors")):
                with pytest.raises(psutil.TimeoutExpired):
                    train.wait(0.1)
            workers = sorted(train.children(), key=psutil.Process.create_time)
            workers[0].kill()
            said = train.communicate(timeout=HANG_SECONDS)[1]
        finally:
            if train.poll() is None:
                train.kill()
    assert train.returncode == 1
    assert f"A loader worker (process {workers[0].pid}) was killed" in said
    assert "Traceback" not in said
    assert not psutil.wait_procs(workers, 5)[1]


def test_small_shared_memory_means_fewer_workers_or_an_error_with_the_remedy(shapes):
    if sys.platform != "linux" or subprocess.run([*WITH_SMALL_SHM, "true"], capture_output=True).returncode:
        pytest.skip("needs a /dev/shm of its own, which unshare may not make here")
    command = [*WITH_SMALL_SHM, sys.executable, "-c", SMALL_SHM, shapes]
    result = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS)
    assert result.returncode == 0, result.stderr
    told = json.loads(result.stdout)
    assert (told["fewer"], len(told["alone"])) == (told["alone"], 10)
    assert "so 2 are used. Enlarge it (docker run --shm-size)" in result.stderr
    assert "ran out of shared memory. Lower --workers or --batch-size, or enlarge /dev/shm" in told["error"]
