"""Runs SAM 2 for one object in one frame. Tracking and training are both made of these steps."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.tasks.segment.models.base import Prompt
from reelwright.tasks.segment.models.sam2_attention import MemoryAttention
from reelwright.tasks.segment.models.sam2_encoder import FeaturePyramid, ImageEncoder
from reelwright.tasks.segment.models.sam2_memory import CURRENT, PROMPTED, TRACKED, Memory, MemoryBank, sample_cells

# These label points, beside 0 for a click off the object and 1 for one on it.
_NO_POINT = -1
_TOP_LEFT = 2
_BOTTOM_RIGHT = 3

_HIDDEN = -1024.0


class Candidates(NamedTuple):
    """Holds the decoder's masks for one object."""

    logits: Tensor
    """The masks (N, h, w)."""
    iou_scores: Tensor
    """The IoU with the truth (N,) that it expects of each mask."""
    tokens: Tensor
    object_score: Tensor
    """The logit that the object is visible at all."""


class Prediction(NamedTuple):
    logits: Tensor
    pointer: Tensor
    visible: Tensor


def resize_plane(plane: Tensor, size: tuple[int, ...], antialias: bool = False) -> Tensor:
    return functional.interpolate(plane[None, None].float(), size, mode="bilinear", antialias=antialias)[0, 0]


class Sam2Steps:
    """Runs SAM 2's steps. It caches what all frames share, so make a new one when the weights change or move."""

    encoder_type = ImageEncoder
    attention_type = MemoryAttention

    def __init__(self, network: Any, exact: bool, side: int | None = None) -> None:
        """`side` is what frames are scaled to, as a multiple of 32. By default it is the network's own."""
        self._network = network
        self._exact = exact
        self.side = side = side or network.config.image_size
        self.device = network.no_object_pointer.device
        self.encode = self.encoder_type(network, side)
        self.attend = self.attention_type(network, side)
        with torch.autocast(self.device.type, enabled=False):
            centres = (torch.arange(side // 16, device=self.device) + 0.5) / (side // 16)
            places = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1)
            self._image_positions = network.shared_image_embedding(places).permute(2, 0, 1)[None]

    def new_memory_bank(self) -> MemoryBank:
        config = self._network.config
        return MemoryBank(config.num_maskmem - 1, config.max_object_pointers_in_encoder - 1)

    def condition_on_memory(self, features: FeaturePyramid, memory_bank: MemoryBank | None, now: int) -> FeaturePyramid:
        """Adds to the features what the bank knows of the object, or marks them as having no memory."""
        if memory_bank is None:
            return features._replace(coarse=features.coarse + self._network.no_memory_embedding.view(-1, 1, 1))
        coverage = memory_bank.memory(now - 1).coverage
        # A hidden object can come back anywhere, so then the whole frame is looked at.
        frame_sample = None if self._exact or not coverage.any() else sample_cells(coverage, CURRENT, now)
        memories = memory_bank.memories_with_ages(now)
        pointers = memory_bank.pointers_with_ages(now)
        return features._replace(coarse=self.attend(features.coarse, memories, pointers, frame_sample))

    def prompt_points(self, prompt: Prompt, height: int, width: int) -> list[tuple[float, float, int]]:
        """Converts a prompt's box and clicks to the network's pixels and labels."""
        points = [(x, y, int(on)) for x, y, on in prompt.clicks]
        if prompt.box is not None:
            left, top, box_width, box_height = prompt.box
            points = [(left, top, _TOP_LEFT), (left + box_width, top + box_height, _BOTTOM_RIGHT), *points]
        side = self._network.config.image_size
        return [(x * side / width, y * side / height, label) for x, y, label in points]

    def decode(
        self, features: FeaturePyramid, points: list[tuple[float, float, int]] | None = None, mask: Tensor | None = None
    ) -> Candidates:
        table = torch.tensor([[points or [(0, 0, _NO_POINT)]]], dtype=torch.float32, device=self.device)
        with torch.autocast(self.device.type, enabled=False):  # bfloat16 would move a click by pixels
            sparse, dense = self._network.prompt_encoder(
                input_points=table[..., :2], input_labels=table[..., 2].int(), input_boxes=None, input_masks=mask
            )
        logits, iou_scores, tokens, object_score = self._network.mask_decoder(
            image_embeddings=features.coarse,
            image_positional_embeddings=self._image_positions,
            sparse_prompt_embeddings=sparse,
            dense_prompt_embeddings=dense[..., :1, :1] if mask is None else dense,
            multimask_output=table.shape[2] <= self._network.config.multimask_max_pt_num,
            high_resolution_features=[features.fine, features.middle],
        )
        return Candidates(logits[0, 0].float(), iou_scores[0, 0].float(), tokens[0, 0], object_score.float().squeeze())

    @torch.no_grad()
    def select_mask(self, candidates: Candidates) -> Prediction:
        best = candidates.iou_scores.argmax()
        visible = candidates.object_score > 0
        pointer = self._network.object_pointer_proj(candidates.tokens[best]).float()
        return Prediction(
            torch.where(visible, candidates.logits[best], _HIDDEN),
            torch.where(visible, pointer, self._network.no_object_pointer[0]),
            visible,
        )

    @torch.no_grad()
    def use_given_mask(self, features: FeaturePyramid, mask: Tensor) -> Prediction:
        """Takes a given mask (H, W) in place of the network's own. The decoder only supplies the pointer."""
        inside = (resize_plane(mask.to(self.device), (self.side, self.side), antialias=True) >= 0.5).float()
        prompt = self._network.mask_downsample(inside[None, None]).float()
        pointer = self.select_mask(self.decode(features, mask=prompt)).pointer
        visible = inside.any()
        return Prediction(20 * inside - 10, torch.where(visible, pointer, self._network.no_object_pointer[0]), visible)

    @torch.no_grad()
    def encode_memory(self, features: FeaturePyramid, prediction: Prediction, frame: int, prompted: bool) -> Memory:
        config = self._network.config
        logits = resize_plane(prediction.logits, (self.side, self.side))
        inside = (logits > 0).float()
        mask = (inside if prompted else logits.sigmoid()) * config.sigmoid_scale_for_mem_enc
        grid, _ = self._network.memory_encoder(features.coarse, mask[None, None] + config.sigmoid_bias_for_mem_enc)
        tokens = grid[0].flatten(1).T + ~prediction.visible * self._network.occlusion_spatial_embedding_parameter
        tokens = tokens.bfloat16()  # as the published model stores them
        coverage = functional.avg_pool2d(inside[None], 16)[0]
        if self._exact:
            return Memory(tokens, None, coverage)
        sample = sample_cells(coverage, PROMPTED if prompted else TRACKED, frame)
        return Memory(tokens[sample.cells], sample, coverage)
