"""Draws the videos of the tutorials: OUT/videos to train on, and OUT/new to try the model on.

python examples/draw_videos.py classify shapes
python examples/draw_videos.py events arena
python examples/draw_videos.py segment annotated
"""

import argparse
from pathlib import Path

from reelwright.data.sources.drawn_events import draw_event_recordings
from reelwright.data.sources.moving_shapes import draw_annotated_shapes, draw_moving_shapes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "task", choices=["classify", "events", "segment"], help="clips, recordings, or videos with masks"
    )
    parser.add_argument("out", type=Path, help="a folder")
    options = parser.parse_args()
    if options.task == "classify":
        draw_moving_shapes(options.out / "videos")
        draw_moving_shapes(options.out / "new", videos_a_class=5, seed=1)
    elif options.task == "events":
        draw_event_recordings(options.out / "videos", recordings=6, seconds=30)
        draw_event_recordings(options.out / "new", recordings=2, seconds=30, seed=1)
    else:
        draw_annotated_shapes(options.out / "videos")
        draw_annotated_shapes(options.out / "new", videos=3, seed=1)
    print(f"Drew {options.out / 'videos'} and {options.out / 'new'}.")


if __name__ == "__main__":
    main()
