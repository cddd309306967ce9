"""What SAM 2 does for one object in one frame. Tracking and training are both made of these steps."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.tasks.segment.models.base import Prompt
from reelwright.tasks.segment.models.sam2_attention import MemoryAttention
from reelwright.tasks.segment.models.sam2_encoder import Features, ImageEncoder
from reelwright.tasks.segment.models.sam2_memory import Bank, Memory
from reelwright.tasks.segment.models.sam2_sampling import CURRENT, FOLLOWED, HINTED, sample_cells

_NO_POINT, _TOP_LEFT, _BOTTOM_RIGHT = -1, 2, 3
"""Labels of points, beside 0 for a click off the object and 1 for one on it."""
_HIDDEN = -1024.0


class Candidates(NamedTuple):
    """The decoder's masks for one object."""

    logits: Tensor
    """(masks, h, w)"""
    qualities: Tensor
    """(masks,): the overlap with the truth that it expects of each."""
    tokens: Tensor
    presence: Tensor
    """The logit that the object is visible at all."""


class Found(NamedTuple):
    logits: Tensor
    pointer: Tensor
    visible: Tensor


def scaled(plane: Tensor, size: tuple[int, ...], antialias: bool = False) -> Tensor:
    return functional.interpolate(plane[None, None].float(), size, mode="bilinear", antialias=antialias)[0, 0]


class Steps:
    """Holds what is the same for every frame, so make a new one when the weights change or move."""

    def __init__(self, network: Any, exact: bool) -> None:
        self._network, self._exact = network, exact
        self._side = network.config.image_size
        self.device = network.no_object_pointer.device
        self.encode = ImageEncoder(network)
        self.attend = MemoryAttention(network)
        with torch.autocast(self.device.type, enabled=False):
            self._places = network.get_image_wide_positional_embeddings()

    def bank(self) -> Bank:
        config = self._network.config
        return Bank(config.num_maskmem - 1, config.max_object_pointers_in_encoder - 1)

    def recall(self, features: Features, bank: Bank | None, now: int) -> Features:
        """The features with what the bank knows of the object, or marked as knowing nothing."""
        if bank is None:
            return features._replace(coarse=features.coarse + self._network.no_memory_embedding.view(-1, 1, 1))
        shares = bank.memory(now - 1).shares
        # A hidden object can come back anywhere, so then the whole frame is looked at.
        seen = None if self._exact or not shares.any() else sample_cells(shares, CURRENT, now)
        return features._replace(coarse=self.attend(features.coarse, bank.memories(now), bank.aged_pointers(now), seen))

    def points(self, hint: Prompt, height: int, width: int) -> list[tuple[float, float, int]]:
        """A hint's box and clicks, in the network's pixels and with its labels."""
        points = [(x, y, int(on)) for x, y, on in hint.clicks]
        if hint.box is not None:
            left, top, across, down = hint.box
            points = [(left, top, _TOP_LEFT), (left + across, top + down, _BOTTOM_RIGHT), *points]
        return [(x * self._side / width, y * self._side / height, label) for x, y, label in points]

    def decode(
        self, features: Features, points: list[tuple[float, float, int]] | None = None, mask: Tensor | None = None
    ) -> Candidates:
        marks = torch.tensor([[points or [(0, 0, _NO_POINT)]]], dtype=torch.float32, device=self.device)
        with torch.autocast(self.device.type, enabled=False):  # bfloat16 would move a click by pixels
            sparse, dense = self._network.prompt_encoder(
                input_points=marks[..., :2], input_labels=marks[..., 2].int(), input_boxes=None, input_masks=mask
            )
        logits, qualities, tokens, presence = self._network.mask_decoder(
            image_embeddings=features.coarse,
            image_positional_embeddings=self._places,
            sparse_prompt_embeddings=sparse,
            dense_prompt_embeddings=dense,
            multimask_output=marks.shape[2] <= self._network.config.multimask_max_pt_num,
            high_resolution_features=[features.fine, features.middle],
        )
        return Candidates(logits[0, 0].float(), qualities[0, 0].float(), tokens[0, 0], presence.float().squeeze())

    @torch.no_grad()
    def choose(self, candidates: Candidates) -> Found:
        best, visible = candidates.qualities.argmax(), candidates.presence > 0
        pointer = self._network.object_pointer_proj(candidates.tokens[best]).float()
        return Found(
            torch.where(visible, candidates.logits[best], _HIDDEN),
            torch.where(visible, pointer, self._network.no_object_pointer[0]),
            visible,
        )

    @torch.no_grad()
    def accept(self, features: Features, mask: Tensor) -> Found:
        """A given mask (H, W) in place of the network's own. The decoder only supplies the pointer."""
        inside = (scaled(mask.to(self.device), (self._side, self._side), antialias=True) >= 0.5).float()
        prompt = self._network.mask_downsample(inside[None, None]).float()
        pointer, visible = self.choose(self.decode(features, mask=prompt)).pointer, inside.any()
        return Found(20 * inside - 10, torch.where(visible, pointer, self._network.no_object_pointer[0]), visible)

    @torch.no_grad()
    def remember(self, features: Features, found: Found, frame: int, hinted: bool) -> Memory:
        config, logits = self._network.config, scaled(found.logits, (self._side, self._side))
        inside = (logits > 0).float()
        mask = (inside if hinted else logits.sigmoid()) * config.sigmoid_scale_for_mem_enc
        grid, _ = self._network.memory_encoder(features.coarse, mask[None, None] + config.sigmoid_bias_for_mem_enc)
        tokens = grid[0].flatten(1).T + ~found.visible * self._network.occlusion_spatial_embedding_parameter
        tokens = tokens.bfloat16()  # as the published model stores them
        shares = functional.avg_pool2d(inside[None], 16)[0]
        if self._exact:
            return Memory(tokens, None, shares)
        sample = sample_cells(shares, HINTED if hinted else FOLLOWED, frame)
        return Memory(tokens[sample.cells], sample, shares)
