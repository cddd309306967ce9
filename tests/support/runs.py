"""Reads what a run wrote, and makes one crash at a chosen step."""

import csv
import json

from torch.nn.functional import cross_entropy


def record_of(run):
    return json.loads((run / "run.json").read_text())


def log_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


class Crash(Exception):
    pass


def crash():
    raise Crash


def loss_that(act, at_step):
    """Cross-entropy, until the given training step."""
    steps = iter(range(1, 10**6))

    def loss(logits, labels):
        factor = act() if logits.requires_grad and next(steps) == at_step else None
        return cross_entropy(logits, labels) * (factor or 1)

    return loss
