"""Measures how well footage and scenes are found. It needs the ffmpeg program.

Run: python benchmarks/leaks.py LIST SCRATCH, where the list has a group column.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import reelwright as rw
from reelwright.data.checks.survey import Survey
from reelwright.data.splits.grouping import detect_groups

COPIES = (
    "-crf 35",
    "-vf scale=160:-2 -c:v mpeg4",
    "-ss 0.7 -t 1 -vf scale=320:-2",
    "-ss 0.3 -r 15 -vf scale=224:224 -crf 28",
)
MIRRORED = ("-vf hflip,scale=320:-2",)


def groups_without_their_column(pack):
    found, given = detect_groups([None] * len(pack), Survey(pack).similar)[1], np.array(pack.column("group"))
    said, true = (np.triu(groups[:, None] == groups, 1) for groups in (found, given))
    right = (said & true).sum()
    print(f"{len(set(found))} groups; pairwise precision {right / said.sum():.3f}, recall {right / true.sum():.3f}")


def altered_copies(pack, folder, ways):
    folder.mkdir(parents=True)
    originals = {}
    for number, source in enumerate(pack.column("source")[::5]):
        originals[copy := str(folder / f"{number}.mp4")] = source
        how = ways[number % len(ways)].split()
        subprocess.run(["ffmpeg", "-v", "error", "-nostdin", "-i", f"file:{source}", "-an", *how, copy], check=True)
    leaks = [problem for problem in rw.check(pack, val=folder).problems if problem.code == "leak"]
    right = sum(originals[leak.path] in leak.message for leak in leaks)
    print(f"{folder.name}: {len(leaks)} of {len(originals)} are called leaks, and {right} name their own original")


if __name__ == "__main__":
    scratch = Path(sys.argv[2]).absolute()
    packed = rw.pack(sys.argv[1], scratch / "pack")
    groups_without_their_column(packed)
    altered_copies(packed, scratch / "copies", COPIES)
    altered_copies(packed, scratch / "mirrored", MIRRORED)
