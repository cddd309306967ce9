"""Times a step of MoViNet-A0's stream on one core: our export in ONNX Runtime, beside TensorFlow Lite with XNNPACK.

    python benchmarks/speed/movinet.py SCRATCH

The first run installs TensorFlow into an environment of 2 GB in SCRATCH, and converts Google's model with it.
"""

import functools
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
from movinet_tflite import CLASSES, SIDE, step_seconds
from rows import Row, in_turn

import reelwright as rw
from reelwright.data.loader.preprocessing import ClipShape, Preprocessing
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.onnx_runtime import onnx_runtime
from reelwright.tasks import get_task
from reelwright.tasks.classify.model import ClassifierModel
from reelwright.tasks.classify.record import ClassifierRecord

PEER_SCRIPT = Path(__file__).with_name("movinet_tflite.py")
PACKAGES = "tensorflow-cpu~=2.22.0 ai-edge-litert~=2.4 tensorflow-datasets gin-config pyyaml scipy".split()
PACKAGES += "matplotlib opencv-python-headless pycocotools".split()
WITHOUT_DEPENDENCIES = ["tf-keras~=2.22.0", "tf-models-official~=2.20.0"]
"""These ask for TensorFlow's build for GPUs, and for libraries that only other models need."""


def tensorflow_python(scratch):
    """Return the interpreter of TensorFlow's environment, which is set up the first time."""
    builder = venv.EnvBuilder(with_pip=True, symlinks=sys.platform != "win32")
    python = builder.ensure_directories(folder := scratch / "tensorflow").env_exec_cmd
    if not (ready := folder / "ready").exists():
        builder.create(folder)
        install = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--no-cache-dir"]
        subprocess.run([*install, *PACKAGES], check=True)
        subprocess.run([*install, "--no-deps", *WITHOUT_DEPENDENCIES], check=True)
        ready.touch()
    return python


def random_model():
    network = rw.create_model("movinet-a0-stream", num_classes=CLASSES, pretrained=False)
    for parameter in network.parameters():
        parameter.data += 0.1 * (not parameter.any())  # or the exporter could drop what is multiplied by 0
    record = ClassifierRecord.model_construct(
        model="movinet-a0-stream",
        architecture=None,
        preprocessing=Preprocessing.published(ClipShape(8, 5, SIDE)),
        classes=tuple(map(str, range(CLASSES))),
        multi_label=False,
    )
    return ClassifierModel(get_task("classify"), "movinet-a0-stream", network, record, Hardware("cpu", "fp32", 0))


def onnx_timer(path):
    onnxruntime = onnx_runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    frame = np.random.default_rng(0).integers(0, 256, (1, 1, SIDE, SIDE, 3), np.uint8)
    zeros = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    return functools.partial(step_seconds, lambda state: session.run(None, {"frames": frame, "state": state})[1], zeros)


def measure(data: Path, scratch: Path, rounds: int) -> list[Row]:
    python = tensorflow_python(scratch)
    if not (lite := scratch / "movinet.tflite").exists():
        subprocess.run([python, PEER_SCRIPT, "convert", lite], check=True)
    model = random_model()
    works = {"A step of MoViNet's stream, `--no-forget`": False, "The same by default, with two states": True}
    timers = {
        work: onnx_timer(model.export(scratch / "movinet.onnx", stateful=True, forget=forget, overwrite=True))
        for work, forget in works.items()
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, PEER_SCRIPT, "serve", lite], **pipes) as peer:

        def theirs():
            print(file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        # Rounds are short and many, as the speed of a shared machine drifts within a second.
        return [in_turn(work, "TensorFlow Lite", ours, theirs, 4 * rounds) for work, ours in timers.items()]


if __name__ == "__main__":
    print(*measure(Path(), Path(sys.argv[1]), 9), sep="\n")
