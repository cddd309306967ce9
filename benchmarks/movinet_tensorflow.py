"""Our MoViNets beside TensorFlow's: the logits from the same checkpoints, or the speed of a stream on one core.

    python -m venv tf && tf/bin/pip install tf-models-official
    python benchmarks/movinet_tensorflow.py logits tf/bin/python SCRATCH
    python benchmarks/movinet_tensorflow.py speed tf/bin/python SCRATCH

tests/movinets holds the index and the logits that the first leaves in each of SCRATCH's folders.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import reelwright as rw
from reelwright.data.loader.preprocessing import ClipShape, Preprocessing
from reelwright.runtime.hardware import Hardware
from reelwright.tasks import get_task
from reelwright.tasks.classify.model import ClassifierModel
from reelwright.tasks.classify.record import ClassifierRecord

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import seeded

ROUNDS = 9


def logits(command, scratch):
    subprocess.run(command, check=True)
    worst = 0
    for folder in (*seeded.MOVINETS, "a0_stream_3d"):
        name = f"movinet-{folder[:2]}{'-stream' * ('stream' in folder)}"
        network = rw.create_model(name, num_classes=seeded.CLASSES, weights=scratch / folder).eval()
        theirs = np.array(json.loads((scratch / folder / "logits.json").read_text()))
        with torch.no_grad():
            difference = np.abs(network(torch.from_numpy(seeded.clips()).movedim(-1, 2)).numpy() - theirs).max()
        worst = max(worst, difference)
        print(f"{folder}: logits of up to {np.abs(theirs).max():.2f} differ by at most {difference:.1e}")
    return int(not worst <= 1e-4)


def speed(command, scratch):
    network = rw.create_model("movinet-a0-stream", num_classes=600, pretrained=False)
    for parameter in network.parameters():
        parameter.data += 0.1 * (not parameter.any())  # or the exporter could drop what is multiplied by 0
    record = ClassifierRecord.model_construct(
        preprocessing=Preprocessing.published(ClipShape(8, 5, 172)),
        classes=tuple(map(str, range(600))),
        multi_label=False,
    )
    model = ClassifierModel(get_task("classify"), "movinet-a0-stream", network, record, Hardware("cpu", "fp32", 0))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.export(scratch / "a0.onnx", stateful=True, forget=False), options)
    frame, rounds = np.random.default_rng(0).integers(0, 256, (1, 1, 172, 172, 3), np.uint8), []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as other:
        for _ in range(ROUNDS):
            other.stdin.write("\n")
            theirs = json.loads(
                next(line for line in other.stdout if line.startswith("timings")).removeprefix("timings")
            )
            state, times = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32), []
            for _ in range(200):
                started = time.perf_counter()
                state = session.run(None, {"frames": frame, "state": state})[1]
                times.append(time.perf_counter() - started)
            rounds.append(theirs | {"reelwright in ONNX Runtime": 1000 * statistics.median(times[20:])})
    for name in rounds[0]:
        times = [found[name] for found in rounds]
        print(f"{name}: {statistics.median(times):.2f} ms a frame ({min(times):.2f} to {max(times):.2f})")
    return 0


if __name__ == "__main__":
    job, python, scratch = sys.argv[1:]
    side = Path(__file__).with_name("movinet_tensorflow_side.py")
    sys.exit({"logits": logits, "speed": speed}[job]([python, str(side), job, scratch], Path(scratch)))
