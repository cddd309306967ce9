"""Measures whether reviewing where a finder of events is least sure beats reviewing at random.

    python benchmarks/review/stretch_order.py ceiling.csv SCRATCH

For each of five seeds a third of the recordings is held out. The others are revealed in stretches of 20 seconds, from
the true labels. Both orders begin with the same random stretches, and each round ends with the page's first fit.
"""

import argparse
import csv
from collections import deque
from pathlib import Path

import numpy as np

import reelwright as rw
from reelwright.api.reviewing import Listing, Row, list_bytes, open_review
from reelwright.tasks.assistant import Assignment
from reelwright.tasks.events.assistant import EventAssistant
from reelwright.tasks.events.proposals import STRETCH_SECONDS

SEEDS = range(5)
COUNTS = (8, 14, 20, 28)


def revealed(truth, stretches):
    """Return a recording's rows, if only these stretches were reviewed."""
    rows = []
    edge = 0
    for start, end in sorted(stretches):
        rows += [Row(start=edge, end=start)] if start > edge else []
        parts = [(max(start, row.start), min(end, row.end), row.labels) for row in truth]
        rows += [Row(start=first, end=last, labels=labels) for first, last, labels in parts if first < last]
        edge = end
    return (*rows, Row(start=edge))


def unseen_stretches(seconds, chosen):
    every = [(item, start) for item, length in enumerate(seconds) for start in np.arange(0, length, STRETCH_SECONDS)]
    stretches = [(item, start, min(start + STRETCH_SECONDS, seconds[item])) for item, start in every]
    taken = [(item, (start + end) / 2) for item, start, end in chosen]
    return [(i, a, b) for i, a, b in stretches if b - a > 5 and not any(i == j and a <= t < b for j, t in taken)]


def score(model, held_list):
    metrics = model.evaluate(held_list, split="all").metrics  # it keeps no record of what it learnt
    return metrics["f1_at_25"], metrics["f1_at_50"]


def run_seed(review, seed, scratch):
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(review.listing.items)).tolist()
    held, free = order[: round(len(order) / 3)], order[round(len(order) / 3) :]
    items, truth = ([column[place] for place in free] for column in (review.listing.items, review.listing.rows))
    held_list = scratch / "held.csv"
    with held_list.open("w", newline="", encoding="utf-8") as file:
        rows = [(review.listing.items[i].path, r.start, r.end, *r.labels) for i in held for r in review.listing.rows[i]]
        csv.writer(file).writerows([("path", "start", "end", "label"), *rows])
    assignment = Assignment(
        "events", review.name, items, truth, len(items), review.config, None, review.out, review.run
    )
    assistant = EventAssistant(assignment, rw.load)
    assistant.prepare()
    deque(assistant.background(), maxlen=0)
    seconds = [item.footage.duration_and_fps()[0] for item in items]

    def fit(chosen):
        rows = [revealed(own, [one[1:] for one in chosen if one[0] == item]) for item, own in enumerate(truth)]
        review.out.write_bytes(list_bytes(Listing(items, rows, []), "events"))
        model = assistant.fit_briefly(rw.open_dataset(review.out, task="events"), rows)
        unsure = [(one["item"], one["start"], one["end"]) for one in assistant.advice(None)["unsure"]]
        return score(model, held_list), unsure

    every = unseen_stretches(seconds, [])
    shuffled = [every[place] for place in rng.permutation(len(every))]
    chosen = shuffled[: COUNTS[0]]
    first, unsure = fit(chosen)
    found = {"unsure": [first], "random": [first, *(fit(shuffled[:count])[0] for count in COUNTS[1:])]}
    for count in COUNTS[1:]:
        chosen = chosen + unsure[: count - len(chosen)]
        result, unsure = fit(chosen)
        found["unsure"].append(result)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path)
    parser.add_argument("scratch", type=Path)
    arguments = parser.parse_args()
    arguments.scratch.mkdir(parents=True, exist_ok=True)
    review = open_review(arguments.list, arguments.scratch / "labels.csv", None, {"task": "events"})
    runs = [run_seed(review, seed, review.out.parent) for seed in SEEDS]
    print("stretches", *COUNTS)
    scores = {name: np.array([run[name] for run in runs]) for name in ("unsure", "random")}
    for name, values in scores.items():
        for place, overlap in enumerate((0.25, 0.5)):
            print(f"{name}, F1 at {overlap}:", *(f"{value:.3f}" for value in values[..., place].mean(0)))
    print("Seeds in which the unsure order wins:", ((scores["unsure"] - scores["random"]).mean((1, 2)) > 0).sum())


if __name__ == "__main__":
    main()
