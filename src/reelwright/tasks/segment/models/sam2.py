"""SAM 2.1 (Ravi et al., 2024), with the layers and weights of transformers."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid
from torch.utils.checkpoint import checkpoint

from reelwright.encoders.transformers_library import (
    PublishedNames,
    explain_load_errors,
    import_transformers,
    refuse_partial_load,
    silence_transformers,
)
from reelwright.io.errors import UsageError
from reelwright.tasks.segment.models.base import ABSENT, Segmenter, Tracker
from reelwright.tasks.segment.models.sam2_encoder import FeaturePyramid
from reelwright.tasks.segment.models.sam2_memory import Memory
from reelwright.tasks.segment.models.sam2_steps import Candidates, Sam2Steps
from reelwright.tasks.segment.models.sam2_tracker import Sam2Tracker

SAM2_NAMES = {f"sam2.1-{size}": f"facebook/sam2.1-hiera-{size}" for size in ("tiny", "small", "base-plus", "large")}
SMALLEST_SAM2 = "sam2.1-tiny"

_TRUNKS = {
    # width, heads, blocks a stage, blocks that see the whole frame, windows, side of the learnt positions
    "sam2.1-tiny": (96, 1, [1, 2, 7, 2], [5, 7, 9], [8, 4, 14, 7], 7),
    "sam2.1-small": (96, 1, [1, 2, 11, 2], [7, 10, 13], [8, 4, 14, 7], 7),
    "sam2.1-base-plus": (112, 2, [2, 3, 16, 3], [12, 16, 20], [8, 4, 14, 7], 14),
    "sam2.1-large": (144, 2, [2, 6, 36, 4], [23, 33, 43], [8, 4, 16, 8], 7),
}
_REQUIRED_CONFIG = {
    "model_type": "sam2_video",
    "memory_attention_num_attention_heads": 1,
    "memory_attention_downsample_rate": 1,
    "enable_occlusion_spatial_embedding": True,
    "enable_temporal_pos_encoding_for_object_pointers": True,
    "multimask_output_in_sam": True,
    "multimask_output_for_tracking": True,
}
"""What every SAM 2.1 has, and our steps rely on. SAM 2.0 lacks the two embeddings."""
_NEAR_TIE = 0.05
"""In training, a mask whose expected overlap is this much lower counts for 1/e as much."""
_REFERENCE_AGE = 8
"""How many frames back the reference is said to be in training, where its true distance is not known."""


def sam2_architecture(name: str) -> dict[str, Any]:
    """Returns the architecture of one of `SAM2_NAMES`, with no download."""
    width, heads, blocks, global_blocks, windows, grid_side = _TRUNKS[name]
    widths = [width << stage for stage in range(4)]
    trunk = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": width,
        "embed_dim_per_stage": widths,
        "num_attention_heads_per_stage": [heads << stage for stage in range(4)],
        "blocks_per_stage": blocks,
        "global_attention_blocks": global_blocks,
        "window_size_per_stage": windows,
        "window_positional_embedding_background_size": [grid_side, grid_side],
    }
    return {"config": {"vision_config": {"backbone_config": trunk, "backbone_channel_list": widths[::-1]}}}


def _expected_logits(candidates: Candidates) -> Tensor:
    """Returns the logit that the object is visible and that a mask, drawn by its expected IoU, holds the pixel.

    Tracking takes the best mask or none. These soft choices let cross-entropy reach a hidden object, and teach the two
    heads that choose, which would otherwise fall behind the features that they read.
    """
    log_weights = (candidates.iou_scores / _NEAR_TIE).log_softmax(0)[:, None, None]
    log_weights = log_weights + logsigmoid(candidates.object_score)
    on, off = ((log_weights + logsigmoid(logits)).logsumexp(0) for logits in (candidates.logits, -candidates.logits))
    return on - torch.logaddexp(off, logsigmoid(-candidates.object_score))


class Sam2(Segmenter):
    """Wraps SAM 2.1. Memory attention and the mask decoder learn, and the three encoders are frozen."""

    takes_points = True

    def __init__(self, architecture: Mapping[str, Any], exact: bool = False) -> None:
        super().__init__()
        self.exact = exact
        """Whether trackers attend to every cell, as the published model does, or to a sample away from the outline."""
        self._architecture = json.dumps(dict(architecture))
        transformers = import_transformers()
        with silence_transformers():
            config = transformers.Sam2VideoConfig(**self.architecture()["config"])
            self.network = transformers.Sam2VideoModel(config).float().eval().requires_grad_(False)
        PublishedNames(self.network).use_in_state_dict(self, "network")
        decoder = self.network.mask_decoder
        self.network.memory_attention.requires_grad_(True)
        decoder.requires_grad_(True)
        # The first two run as part of the image encoder. The third draws the mask for a box, and training has none.
        for part in (decoder.conv_s0, decoder.conv_s1, decoder.output_hypernetworks_mlps[0]):
            part.requires_grad_(False)

    @classmethod
    def published(cls, name_or_folder: str | Path, exact: bool = False) -> Self:
        """Loads one of `SAM2_NAMES`, a repository on the Hugging Face Hub, or a folder that transformers saved."""
        transformers = import_transformers()
        folder = Path(name_or_folder).expanduser()
        source = SAM2_NAMES.get(str(name_or_folder)) or str(folder if folder.is_dir() else name_or_folder)
        with explain_load_errors(source):
            config, _ = transformers.Sam2VideoConfig.get_config_dict(source)
            if odd := [key for key, value in _REQUIRED_CONFIG.items() if config.get(key) != value]:
                raise UsageError(
                    f"{source}: is not a SAM 2.1 video model (see {odd[0]} in its config.json). "
                    f"Give such a model, or one of {', '.join(SAM2_NAMES)}."
                )
            network, report = transformers.Sam2VideoModel.from_pretrained(source, output_loading_info=True)
        refuse_partial_load(source, report["missing_keys"], report["unexpected_keys"])
        model = cls({"config": {key: value for key, value in config.items() if key[0] != "_"}}, exact)
        model.network.load_state_dict(network.state_dict())
        return model

    def architecture(self) -> dict[str, Any]:
        return json.loads(self._architecture)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.eval()  # or a tracker would choose masks in another way, after training
        return self

    def tracker(self) -> Tracker:
        return Sam2Tracker(Sam2Steps(self.network, self.exact))

    def forward(self, frames: Tensor, given: Tensor) -> Tensor:
        steps = Sam2Steps(self.network, exact=True)
        counts = given[:, 0].flatten(1).amax(1).clamp(min=0).tolist()
        side = self.network.config.image_size // 4
        shape = (len(frames), frames.shape[1] - 2, max(counts) + 1, side, side)
        logits = torch.full(shape, ABSENT, device=steps.device)
        logits[:, :, 0] = 0
        if not any(counts):  # the loop still needs a gradient, and every process one for the same weights
            return logits + 0 * sum(weight.sum() for weight in self.parameters() if weight.requires_grad)
        # Each mask's activations take most of a gigabyte, so with several they are computed again for the gradient.
        recompute = torch.is_grad_enabled() and sum(counts) * logits.shape[1] > 1
        for sample, count in enumerate(counts):
            features = [steps.encode(frame) for frame in frames[sample]] if count else []
            for number in range(1, count + 1):
                logits[sample, :, number] = _track_object(steps, features, given[sample] == number, recompute)
        return logits


@cache
def prompting_network(device: torch.device) -> Any:
    """Loads the network that draws the masks of boxes and clicks for other segmenters, once for all their videos."""
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        return Sam2.published(SMALLEST_SAM2).network.to(device)


def _track_object(steps: Sam2Steps, features: list[FeaturePyramid], masks: Tensor, recompute: bool) -> Tensor:
    """Returns one object's logits (T - 2, h, w), from its masks in the first two frames."""

    def decode(
        frame: FeaturePyramid, memories: list[tuple[int, Memory]], pointers: list[tuple[int, Tensor]]
    ) -> Candidates:
        return steps.decode(frame._replace(coarse=steps.attend(frame.coarse, memories, pointers)))

    bank = steps.new_memory_bank()
    logits = []
    for index, frame in enumerate(features):
        now = _REFERENCE_AGE + index - 1 if index else 0
        if index < 2:
            prediction = steps.use_given_mask(frame, masks[index])
        else:
            torch.clear_autocast_cache()  # it may hold copies of the weights that were made with no gradient
            inputs = frame, bank.memories_with_ages(now), bank.pointers_with_ages(now)
            candidates = checkpoint(decode, *inputs, use_reentrant=False) if recompute else decode(*inputs)
            logits.append(_expected_logits(candidates))
            prediction = steps.select_mask(candidates)
        if index + 1 < len(features):
            memory = steps.encode_memory(frame, prediction, now, prompted=index < 2)
            bank.add(now, memory, prediction.pointer, prompted=index == 0)
    return torch.stack(logits)
