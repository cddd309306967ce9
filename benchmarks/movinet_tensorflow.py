"""Compares the logits of our MoViNets with TensorFlow's, from the same checkpoints.

    python -m venv tf && tf/bin/pip install tf-models-official
    python benchmarks/movinet_tensorflow.py tf/bin/python SCRATCH

tests/movinets holds the index and the logits that this leaves in each of SCRATCH's folders.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import reelwright as rw

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import seeded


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


if __name__ == "__main__":
    python, scratch = sys.argv[1:]
    side = Path(__file__).with_name("movinet_tensorflow_side.py")
    sys.exit(logits([python, str(side), scratch], Path(scratch)))
