"""Our probabilities from a video file, beside those of transformers' own processor and model on the same frames.

python benchmarks/real_weights.py xclip-base VIDEO
python benchmarks/real_weights.py vjepa2-large VIDEO

Give a video with square pixels and no rotation tag, since the reference takes its frames as PyAV decodes them.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import reelwright as rw
from reelwright.tasks.classify.models.transformers_video import NAMED

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from transformers_reference import classifier_probabilities, sampled_frames, xclip_probabilities

# They are close to one another, since probabilities near 0 and 1 would agree whatever the pixels.
PHRASES = ["a skateboarder doing a kickflip", "a skateboarder doing an ollie", "a person riding a skateboard"]


def compare(title, model, video, reference):
    ours = np.array(list(model.predict(video, clips=1).probabilities.values()))
    difference = np.abs(ours - reference).max()
    log_ratio = np.abs(np.log(ours / reference)).max()
    print(f"{title}: a probability differs by at most {difference:.1e}, and its logarithm by {log_ratio:.1e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=["xclip-base", "vjepa2-large"])
    parser.add_argument("video", type=Path)
    arguments = parser.parse_args()
    source = NAMED[arguments.model][0]
    model = rw.load(arguments.model, device="cpu", precision="fp32")
    frames = sampled_frames(model, arguments.video)
    if arguments.model == "xclip-base":
        model = model.with_classes(PHRASES)
        reference = xclip_probabilities(source, frames, PHRASES)
    else:
        reference = classifier_probabilities(source, frames)
    print(f"transformers gives {reference.max():.4f} to {model.classes[reference.argmax()]!r}")
    compare("predict", model, arguments.video, reference)
    if arguments.model == "xclip-base":
        halved = replace(model, hardware=replace(model.hardware, precision="bf16"))
        compare("In bf16", halved, arguments.video, reference)
        as_packed = model.with_preprocessing(replace(model.spec, resample=None))
        compare("With the loader's scaling", as_packed, arguments.video, reference)


if __name__ == "__main__":
    main()
