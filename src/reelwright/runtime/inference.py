"""Runs a network over a loader's clips, with the work shared among the processes."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext

import torch
from torch import Tensor

from reelwright.data.loader.batches import batched
from reelwright.data.loader.clips import ClipKey
from reelwright.data.loader.preprocessing import InputLoader
from reelwright.io.progress import ProgressBar
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware


def run_inference(
    forward: Callable[..., Tensor], loader: InputLoader, keys: Sequence[ClipKey], hardware: Hardware, title: str = ""
) -> Tensor:
    """Return a row of outputs for each clip, on the CPU. With a title, progress is shown."""
    all_batches = batched(loader.batching_order(keys), loader.batch_size)
    own_batches = distributed.shard(all_batches)
    outputs = torch.empty(0)
    with (
        torch.no_grad(),
        hardware.autocast(),
        ProgressBar(title, sum(map(len, own_batches))) if title else nullcontext() as bar,
        closing(loader.load([[keys[place] for place in places] for places in own_batches])) as batches,
    ):
        for places, batch in zip(own_batches, batches, strict=True):
            output = forward(*(tensor.to(hardware.device) for tensor in batch.inputs))
            if places is own_batches[0]:  # one block, as small ones that outlive each batch would splinter the heap
                outputs = torch.empty(len(keys), *output.shape[1:])
            outputs[places] = output.to(outputs)
            if bar:
                bar.advance(len(output))
    if distributed.world_size() == 1:
        return outputs
    rows = torch.cat(distributed.gather_shards([outputs[places] for places in own_batches]))
    return rows[torch.tensor([place for places in all_batches for place in places]).argsort()]
