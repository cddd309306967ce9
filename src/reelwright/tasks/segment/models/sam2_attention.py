"""SAM 2's memory attention, run on transformers' weights: a frame's features in the light of an object's past."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.tasks.segment.models.sam2_encoder import pointwise
from reelwright.tasks.segment.models.sam2_memory import Memory
from reelwright.tasks.segment.models.sam2_sampling import Sample

_BASE = 10_000.0
"""Of the wavelengths, in all three encodings of position."""


def _rates(count: int) -> Tensor:
    return _BASE ** -(torch.arange(count) / count)


def _rows_and_columns(side: int) -> Tensor:
    return torch.cartesian_prod(torch.arange(side), torch.arange(side))


def _waves(side: int, width: int) -> Tensor:
    """(cells, width): the encoding of position that is added to a token."""
    angles = (_rows_and_columns(side)[..., None] + 1) * (2 * math.pi / side) * _rates(width // 4)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


def _turned(tokens: Tensor, turns: Tensor) -> Tensor:
    """The rotary encoding: each pair of channels is a complex number, and is multiplied by one of length 1."""
    pairs = torch.view_as_complex(tokens.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).to(tokens.dtype)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    """One head. The values may be narrower than the keys."""
    width = values.shape[-1]
    if queries.device.type == "cpu":  # its fused kernel wants one width, and the other holds every score at once
        values = functional.pad(values, (0, keys.shape[-1] - width))
    mask = None if bias is None else bias.to(queries.dtype)[None, None, None]
    queries, keys, values = (part.to(queries.dtype)[None, None] for part in (queries, keys, values))
    return functional.scaled_dot_product_attention(queries, keys, values, attn_mask=mask)[0, 0, :, :width]


class MemoryAttention:
    def __init__(self, network: Any) -> None:
        self._network = network
        config, device = network.config, network.no_object_pointer.device
        side, width = config.image_size // 16, config.memory_attention_hidden_size
        self._frame_waves = 0.1 * _waves(side, width).to(device)
        self._memory_waves = _waves(side, config.memory_encoder_output_channels).to(device)
        angles = (_rows_and_columns(side).flip(1)[..., None] * _rates(width // 4)).flatten(1)
        self._turns = torch.polar(torch.ones_like(angles), angles).to(device)
        self._age_rates = _rates(width // 4).repeat_interleave(2).to(device) / (
            config.max_object_pointers_in_encoder - 1
        )

    def _past(
        self, memories: list[tuple[int, Memory]], pointers: list[tuple[int, Tensor]]
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """For all that is remembered: the tokens, the same with place and age added, their turns, and their bias."""
        tokens, places, turns, biases = [], [], [], []
        for age, memory in memories:
            cells = memory.sample.cells if memory.sample else slice(None)
            tokens.append(memory.tokens.float())
            places.append(self._memory_waves[cells] + self._network.memory_temporal_positional_encoding[age - 1, 0])
            turns.append(self._turns[cells])
            biases.append(memory.sample.log_counts if memory.sample else torch.zeros_like(tokens[-1][:, 0]))
        # A pointer is cut into tokens as wide as a memory's. They have an age and no place.
        tokens.append(torch.cat([pointer for _, pointer in pointers]).float().view(-1, tokens[0].shape[1]))
        angles = self._age_rates.new_tensor([age for age, _ in pointers])[:, None] * self._age_rates
        ages = self._network.temporal_positional_encoding_projection_layer(torch.cat([angles.sin(), angles.cos()], 1))
        places.append(ages.float().repeat_interleave(len(tokens[-1]) // len(pointers), 0))
        turns.append(self._turns[:1].expand(len(tokens[-1]), -1))
        biases.append(torch.zeros_like(tokens[-1][:, 0]))
        values = torch.cat(tokens)
        sampled = any(memory.sample for _, memory in memories)
        return values, values + torch.cat(places), torch.cat(turns), torch.cat(biases) if sampled else None

    def __call__(
        self,
        coarse: Tensor,
        memories: list[tuple[int, Memory]],
        pointers: list[tuple[int, Tensor]],
        seen: Sample | None = None,
    ) -> Tensor:
        """Takes and gives (1, C, h, w). The past comes with its ages. `seen` samples the frame itself."""
        values, placed, turns, bias = self._past(memories, pointers)
        grid = coarse.permute(0, 2, 3, 1)
        tokens = grid.flatten(0, 2) + self._frame_waves
        cells, own_bias = (seen.cells, seen.log_counts) if seen else (slice(None), None)
        for layer in self._network.memory_attention.layers:
            own, normed = layer.self_attn, layer.layer_norm1(tokens)
            queries = _turned(own.q_proj(normed), self._turns)
            keys = _turned(own.k_proj(normed[cells]), self._turns[cells])
            tokens = tokens + own.o_proj(_attend(queries, keys, own.v_proj(normed[cells]), own_bias))

            past = layer.cross_attn_image
            queries = _turned(past.q_proj(layer.layer_norm2(tokens)), self._turns)
            # The weights of attention sum to 1, so the values can be widened after they are mixed.
            mixed = _attend(queries, _turned(past.k_proj(placed), turns), values, bias)
            tokens = tokens + past.o_proj(past.v_proj(mixed))

            hidden = layer.activation(pointwise(layer.linear1, layer.layer_norm3(tokens).view(grid.shape)))
            tokens = tokens + pointwise(layer.linear2, hidden).flatten(0, 2)
        return self._network.memory_attention.layer_norm(tokens).view(grid.shape).permute(0, 3, 1, 2)
