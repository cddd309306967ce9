"""MS-TCN, ASFormer and ActionFormer, each as one network on the features, windows and folds of `train --task events`.

python benchmarks/events/architectures.py LIST SEED

The first two get the decoder that the labels' lengths give. ActionFormer is scored at several thresholds.
"""

import itertools
import sys
import time
from collections import defaultdict
from dataclasses import replace

import networks
import torch
from folds import open_job, print_scores

from reelwright.io.machine import reuse_freed_memory
from reelwright.tasks.events.asformer import AsFormer
from reelwright.tasks.events.inference import StepDecoder
from reelwright.tasks.events.network import TEMPORAL
from reelwright.tasks.timelines.events import Event

STEPS = 350
MARGIN = 32


def asformer(width, outputs):
    return AsFormer(width, outputs, **TEMPORAL | {"members": 1, "lookahead": None})


BUILDERS = {
    "MS-TCN": (lambda *sizes: networks.without_attention(asformer(*sizes)), 5e-3),
    "ASFormer": (asformer, 5e-3),
    "ActionFormer": (networks.ActionFormer, 2e-3),
}


def train(job, fit, name):
    head, classes = job.network.head, len(job.classes.names)
    build, rate = BUILDERS[name]
    job.begin_fit(fit)
    head.temporal = build(len(head.standardise.mean), classes + 1)
    objective = job.objective(fit)
    optimisation = replace(job.optimisation, lr=rate)
    optimiser = optimisation.build(head.train(), fused=True)
    for step, (inputs, targets) in enumerate(itertools.islice(job.batches(fit, job.batch_size, STEPS, 0), STEPS)):
        targets = torch.cat([targets[..., :classes], targets[..., classes:].amax(2, keepdim=True)], 2)
        outputs = head(*inputs)
        loss = (
            networks.detection_loss(outputs, targets) if name == "ActionFormer" else objective(outputs, targets)["loss"]
        )
        for group in optimiser.param_groups:
            group["lr"] = optimisation.rate(step, STEPS)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
        optimiser.step()


@torch.no_grad()
def find(job, fit, name, item):
    """Yields a title and the events for each way of decoding."""
    head, step, stretch = job.network.head.eval(), job.spec.seconds, job._stretch(item)
    features = torch.cat(list(job._pieces(stretch.rows)))
    length = len(features)
    outputs = head(features[(torch.arange((length // MARGIN + 3) * MARGIN) - MARGIN).clamp(0, length - 1)][None])
    if name != "ActionFormer":
        probabilities = head.probabilities(outputs[-1, :, 0, MARGIN : MARGIN + length]).numpy()
        yield name, StepDecoder(stretch.name, job._label_rules(fit), step).finish(probabilities, stretch.end)
        return
    events = [
        Event(stretch.name, job.classes.names[int(label)], (start - MARGIN) * step, (end - MARGIN) * step, score, score)
        for label, start, end, score in networks.detections(outputs)
    ]
    for threshold in (0.1, 0.2, 0.3, 0.4):
        yield f"{name} above {threshold}", [event for event in events if event.confidence > threshold]


def main(path, seed):
    reuse_freed_memory()
    job = open_job(path)
    members = job.network.head.temporal
    for name in BUILDERS:
        torch.manual_seed(int(seed))
        found, started = defaultdict(dict), time.monotonic()
        for fit, fold in job.partition.fits.items():
            if fold.val:
                job.network.head.temporal = members  # by which the windows are made
                train(job, fit, name)
            for item in fold.val:
                for title, events in find(job, fit, name, item):
                    found[title][item] = events
        for title, results in found.items():
            print_scores(job, f"{title} ({time.monotonic() - started:.0f} s)", results)


if __name__ == "__main__":
    main(*sys.argv[1:])
