"""The figures of docs/models.md. Speeds are on random weights.

python benchmarks/models.py speed [NAME...]         one clip's forward pass, at the model's own input
python benchmarks/models.py step [NAME...]          a training step beside its forward pass
python benchmarks/models.py accuracy DATA SCRATCH [NAME...]    by three folds that keep groups whole
"""

import statistics
import sys
import time
from pathlib import Path

import torch

import reelwright as rw
from reelwright.io.machine import reuse_freed_memory
from reelwright.tasks.classify.models.catalogue import find_model

# Sized so that each takes a few minutes on one core. The default model and the ResNets start from image weights.
SCRATCH = {"pretrained": False, "frames": 8, "fps": 12.5, "size": 64, "steps": 80, "clips": 3}
HEAVY = SCRATCH | {"frames": 6, "size": 32, "steps": 150}
FROZEN = {"freeze_backbone": True, "frames": 8, "size": 64, "steps": 150, "clips": 3}
SMALL_MEMBERS = {
    "motion-resnet18": {"freeze_backbone": True, "steps": 150},
    "movinet-a0": SCRATCH,
    "movinet-a0-stream": SCRATCH,
    "r2plus1d-10": HEAVY,
    "r3d-18": HEAVY | {"pretrained": True},
    "ir-csn-26": SCRATCH | {"steps": 60},
    "c3d": HEAVY | {"frames": 4},
    "i3d": HEAVY,
    "tsn-resnet18": FROZEN,
    "tsm-resnet18": FROZEN,
    "lstm-resnet18": FROZEN,
    "torchvision-s3d": HEAVY | {"frames": 13, "fps": 25},
    "videomae": SCRATCH | {"steps": 1000, "lr": 1e-3},
    "features-lstm": {"steps": 150},
}


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def example(name, batch):
    entry = find_model(name)
    clip = entry.defaults.clip
    shape = (300, entry.architecture["width"]) if entry.family == "features" else (clip.frames, 3, clip.side, clip.side)
    return entry.build(entry.classes), torch.rand(batch, *shape)


@torch.no_grad()
def speed(*names):
    for name in names or [model["name"] for model in rw.list_models()]:
        network, clip = example(name, 1)
        times = [seconds(lambda n=network, c=clip: n.eval()(c))]
        while len(times) < 2 or (sum(times) < 4 and len(times) < 8):
            times.append(seconds(lambda n=network, c=clip: n(c)))
        print(name, tuple(clip.shape[1:]), f"{1000 * statistics.median(times[1:]):.0f} ms", flush=True)


def step(*names):
    for name in names or ["movinet-a0"]:
        network, clips = example(name, 8)
        optimizer, rounds = torch.optim.AdamW(network.parameters(), fused=True), []
        for _ in range(12):
            with torch.no_grad():
                inference = seconds(lambda n=network, c=clips: n.eval()(c))
            started = time.perf_counter()
            loss = torch.nn.functional.cross_entropy(network.train()(clips), torch.arange(8))
            forward = time.perf_counter() - started
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            rounds.append((inference, forward, time.perf_counter() - started))
        inference, forward, whole = (statistics.median(times) for times in zip(*rounds[2:], strict=True))
        print(f"{name}: a step takes {whole:.2f} s, which is {whole / forward:.1f} times its forward pass", end=" ")
        print(f"and {whole / inference:.1f} times one in eval mode with no gradients")


def small_videomae(folder):
    import transformers

    shape = {"hidden_size": 96, "intermediate_size": 192, "num_hidden_layers": 2, "num_attention_heads": 4}
    transformers.VideoMAEConfig(image_size=64, num_frames=8, **shape).save_pretrained(folder)
    return str(folder)


def accuracy(source, scratch, *names):
    for name in names or SMALL_MEMBERS:
        data, right, started = rw.open_dataset(source), 0, time.perf_counter()
        model = small_videomae(Path(scratch, "small")) if name == "videomae" else name
        if name.startswith("features"):
            rw.load("tsn-resnet18").features(data, per="frame", size=64, out=Path(scratch, "frames.npz"))
            data = rw.open_dataset(Path(scratch, "frames.npz"))
        groups = sorted({example.group for example in data})
        for fold in range(3):
            held = set(groups[fold::3])
            train, val = (data.filter(lambda e, s=side, h=held: (e.group in h) == s) for side in (False, True))
            run = rw.train(train, Path(scratch, name), model=model, val=val, overwrite=True, **SMALL_MEMBERS[name])
            right += round(run.metrics["accuracy"] * len(val))
        print(f"{name}: {right} of {len(data)}, in {time.perf_counter() - started:.0f} s", flush=True)


if __name__ == "__main__":
    reuse_freed_memory()
    {"speed": speed, "step": step, "accuracy": accuracy}[sys.argv[1]](*sys.argv[2:])
