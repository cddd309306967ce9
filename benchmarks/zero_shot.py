"""The accuracy of xclip-base with no training. The phrases were written once, before any score was known.

python benchmarks/zero_shot.py FOLDER [NAME...]     the folder holds the lists, such as fight.csv
"""

import sys
from pathlib import Path

import reelwright as rw

PHRASES = {
    "weizmann": {
        "bend": "a person bending over",
        "jack": "a person doing jumping jacks",
        "wave1": "a person waving one hand",
        "wave2": "a person waving both hands",
    },
    "fight": {"fight": "people fighting", "noFight": "people behaving normally"},
    "tricks": {"Kickflip": "a skateboarder doing a kickflip", "Ollie": "a skateboarder doing an ollie"},
    "ceiling": {
        "active": "a person moving about",
        "falled": "a person on the floor after a fall",
        "falling": "a person falling",
        "lying": "a person lying down",
        "sit": "a person sitting",
        "sitdown": "a person sitting down",
        "sleeping": "a person sleeping",
        "standup": "a person standing up",
        "walk": "a person walking",
    },
}


def main(folder, *names):
    model = rw.load("xclip-base", precision="fp32")
    for name in names or PHRASES:
        scores = model.evaluate(Path(folder, f"{name}.csv"), classes=PHRASES[name])
        print(f"{name}.csv: {scores.text()}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
