import json
import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import filelock
import pytest
from drawn import write_video
from hypothesis import settings

import reelwright as rw
from reelwright.cli.main import main
from reelwright.data.sources.moving_shapes import draw_moving_shapes
from reelwright.io.machine import collect_old_objects_rarely, reuse_freed_memory

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
reuse_freed_memory()  # as the command line does, or training takes half as long again
collect_old_objects_rarely()
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import ONNX Runtime themselves


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REELWRIGHT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def _packing_in_this_process(request):
    """Each pack would start helper processes, for two seconds. The tests of data, io and the commands still do."""

    def map_here(function, jobs, *_, **__):
        yield from map(function, jobs)

    with pytest.MonkeyPatch.context() as patch:
        folders = request.path.relative_to(Path(__file__).parent).parts
        if folders[0] in ("docs", "encoders", "engine", "runtime", "tasks") or "annotations" in folders:
            patch.setattr("reelwright.data.packs.jobs.map_in_processes", map_here)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("REELWRIGHT_TEST_DATA")):
        pytest.skip("needs real data: set REELWRIGHT_TEST_DATA")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def ffmpeg():
    if not (program := shutil.which("ffmpeg")):
        pytest.skip("compares with the ffmpeg program, which is not on the PATH")
    return program


def made_once(tmp_path_factory, name, make):
    """The processes of one parallel test run share the folder."""
    base = tmp_path_factory.getbasetemp()
    (home := (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"shared-{name}").mkdir(exist_ok=True)
    with filelock.FileLock(home / "lock"):
        if not (home / "done").exists():
            make(home / "shapes")
            (home / "done").touch()
    return home / "shapes"


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Four classes of ten videos, which only motion tells apart."""
    return made_once(tmp_path_factory, "data", partial(draw_moving_shapes, videos_a_class=10, size=48, frames=12))


@pytest.fixture(scope="session")
def noise_recordings(tmp_path_factory):
    """Holds a.mp4, b.mp4 and c.mp4, each of 100 frames in ten seconds."""
    from annotated_data import noise_video

    folder = tmp_path_factory.mktemp("recordings")
    for seed, name in enumerate("abc"):
        noise_video(folder / f"{name}.mp4", seed)
    return folder


@pytest.fixture
def numbered(tmp_path):
    """Two classes of videos whose frames show their own numbers."""
    for label, counts in {"a": (70, 9), "b": (33, 40)}.items():
        for index, count in enumerate(counts):
            write_video(tmp_path / "numbered" / label / f"{index}.mp4", frames=count)
    return tmp_path / "numbered"


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """The default model from random weights, so that no quick test needs a download."""
    train = partial(rw.train, shapes, pretrained=False, steps=40, frames=7, size=48, precision="fp32")
    return rw.load(made_once(tmp_path_factory, "run", train), precision="fp32")


@pytest.fixture(scope="session")
def untrained(shapes, tmp_path_factory):
    """A classifier of those classes after one step, for tests to which its answers do not matter."""
    from small_models import QUICK, Tiny

    return rw.train(shapes, tmp_path_factory.mktemp("untrained") / "run", model=Tiny(), steps=1, limit=20, **QUICK)


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        whole = out[:1] == "{" and "--json" in arguments  # a timeline prints an object a line
        return SimpleNamespace(status=status, out=out, err=err, json=json.loads(out) if whole else None)

    return run


@pytest.fixture
def stand_in_weights(monkeypatch):
    """Random weights in place of timm's download. They are the same each time."""
    import timm
    import torch

    def create(name, pretrained, create=timm.create_model, **more):
        if pretrained:
            torch.manual_seed(1)
        return create(
            name, pretrained=False, **more | ({"zero_init_last": False} if pretrained and "resnet" in name else {})
        )

    monkeypatch.setattr(timm, "create_model", create)


@pytest.fixture
def served(tmp_path):
    """A folder, and the address at which a local server offers it."""
    (folder := tmp_path / "served").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    from reviewing import chromium

    with chromium() as running:
        yield running
