import shutil

import pytest
from annotated_data import noise_video


@pytest.fixture(scope="session")
def _recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for seed, name in enumerate("abc"):
        noise_video(folder / f"{name}.mp4", seed)
    return folder


@pytest.fixture
def folder(tmp_path, _recordings):
    """Holds a.mp4, b.mp4 and c.mp4, each of 100 frames in ten seconds."""
    return shutil.copytree(_recordings, tmp_path / "data")
