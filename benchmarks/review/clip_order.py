"""Measures how many labels the suggested order of clips saves, with answers taken from the true labels.

    python benchmarks/review/clip_order.py fight.csv tricks.csv ceiling.csv

For each of five seeds the groups are dealt into four folds. Each fold is held out in turn, while the other clips are
labelled ten at a time, with a fit after each ten. The held-out clips play no part in the choice.
"""

import argparse

import numpy as np

import reelwright as rw
from reelwright.data.splits.stratified import assign_to_parts
from reelwright.tasks import get_task
from reelwright.tasks.classify.probing.next_labels import doubts, rank_next
from reelwright.tasks.classify.probing.pool_setup import build_pool

SEEDS = range(5)
FOLDS = 4
COUNTS = range(10, 121, 10)
SIMILAR = 10


def suggested(pool, labelled, free, fit, rng):
    doubt = fit and doubts(pool.probabilities(fit, free), fit.multi_label)
    return rank_next(pool, labelled, free, doubt, COUNTS.step)


def at_random(pool, labelled, free, fit, rng):
    return rng.permutation(free)[: COUNTS.step].tolist()


def least_sure(pool, labelled, free, fit, rng):
    if fit is None:
        return at_random(pool, labelled, free, fit, rng)
    return [free[place] for place in np.argsort(-doubts(pool.probabilities(fit, free), False))[: COUNTS.step]]


def right_answers(pool, truth, held, choose, rng):
    """Yield the number of held-out clips that are right, after each round of labelling."""
    labelled = []
    fit = None
    for _ in COUNTS:
        free = [row for row in range(len(truth)) if row not in labelled and row not in held]
        labelled += choose(pool, labelled, free, fit, rng) if free else []
        if len(set(truth[labelled])) > 1:
            fit = pool.fit({row: (truth[row],) for row in labelled})
        answers = np.array(fit.classes)[pool.probabilities(fit, held).argmax(1)] if fit else truth[labelled[0]]
        yield (answers == truth[held]).sum()


def accuracies(pool, truth, choose):
    """Return (seeds, counts)."""
    found = np.zeros((len(SEEDS), len(COUNTS)))
    for seed in SEEDS:
        fold_of = assign_to_parts(np.unique(truth, return_inverse=True)[1], pool.groups, FOLDS, seed)
        for fold in range(FOLDS):
            held = np.flatnonzero(fold_of == fold).tolist()
            found[seed] += list(right_answers(pool, truth, held, choose, np.random.default_rng([seed, fold])))
    return found / len(truth)


def similar_shares(pool, truth):
    """Return how often the clips of other groups that are most like one have its class, and how often any has."""
    vectors = pool.embeddings(range(len(truth))).numpy()
    shares = []
    for row in range(len(truth)):
        others = np.flatnonzero(pool.groups != pool.groups[row])
        same = truth[others] == truth[row]
        shares.append([same[np.argsort(-vectors[others] @ vectors[row])[:SIMILAR]].mean(), same.mean()])
    return np.mean([np.mean(np.array(shares)[truth == name], 0) for name in set(truth)], 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="+")
    for path in parser.parse_args().lists:
        pool = build_pool(rw.open_dataset(path), get_task("classify").config("train", {}))
        pool.extract(range(len(pool.pack)))
        truth = np.array([labels[0] for labels in pool.pack.column("labels")], object)
        print(f"\n{path}\n{'labels':<12}", *(f"{count:>5}" for count in COUNTS))
        found = {choose: accuracies(pool, truth, choose) for choose in (suggested, at_random, least_sure)}
        for choose, scores in found.items():
            print(f"{choose.__name__:<12}", *(f"{score:.3f}" for score in scores.mean(0)))
        print("Seeds in which the suggested order wins:", (found[suggested].mean(1) > found[at_random].mean(1)).sum())
        for count, score in zip(COUNTS, found[at_random].mean(0), strict=True):
            reached = [COUNTS[place] for place in np.flatnonzero(found[suggested].mean(0) >= score)]
            print(f"  {count} random labels: {reached[0] if reached else 'never'}", end=";")
        print(
            "\nMore like this: {:.2f} of the same class, against {:.2f} by chance".format(*similar_shares(pool, truth))
        )


if __name__ == "__main__":
    main()
