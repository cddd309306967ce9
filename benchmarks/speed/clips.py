"""Times a training clip from ten-second videos, by one core's CPU time. `loader_table.py` has more readers."""

import statistics
from pathlib import Path

from loader.footage import ten_second_videos
from loader.readers import MAIN_PEERS, TORCHCODEC_OR_DECORD, VIDEO_READERS, jpegs
from loader.timing import GENERAL, SAMPLED, one_core_and_an_empty_cache, sampled_clips, time_readers
from rows import Row

WORK = {
    "A training clip": (
        {"frames": 16, "stride": 4, "size": 224},
        {
            **{(reader, "plain copies"): VIDEO_READERS[reader] for reader in MAIN_PEERS},
            ("TorchCodec or decord", "originals"): TORCHCODEC_OR_DECORD,
        },
    ),
    "The same, as 8 segments": (
        {"frames": 8, "segments": True, "size": 224},
        {("libjpeg-turbo", "JPEG frames"): {"": jpegs}},
    ),
}


def measure(data: Path, scratch: Path, rounds: int) -> list[Row]:
    footage = ten_second_videos(data, scratch)
    rows = []
    with one_core_and_an_empty_cache():
        for work, (sampling, peers) in WORK.items():
            clips, _ = sampled_clips(footage, sampling)
            seconds, _ = time_readers(footage, clips, sampling, peers, rounds)
            for form in dict.fromkeys(form for _, form in peers):
                peer = min((key for key in peers if key[1] == form), key=lambda key: statistics.median(seconds[key]))
                rows += [
                    Row(f"{work}, from the {ours[1]}", " on ".join(peer), seconds[ours], seconds[peer])
                    for ours in (SAMPLED, GENERAL)
                ]
    return rows
