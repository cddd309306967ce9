"""Runs SAM 2's memory attention on transformers' weights. It conditions a frame's features on an object's past."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.tasks.segment.models.sam2_encoder import pointwise
from reelwright.tasks.segment.models.sam2_memory import CellSample, Memory

_BASE = 10_000.0
"""The base of the wavelengths, in all three encodings of position."""


def _frequencies(count: int) -> Tensor:
    return _BASE ** -(torch.arange(count) / count)


def _rows_and_columns(side: int) -> Tensor:
    return torch.cartesian_prod(torch.arange(side), torch.arange(side))


def _sine_encoding(side: int, width: int) -> Tensor:
    """Returns the encoding of position (cells, width) that is added to the tokens."""
    angles = (_rows_and_columns(side)[..., None] + 1) * (2 * math.pi / side) * _frequencies(width // 4)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


def _apply_rope(tokens: Tensor, rotations: Tensor) -> Tensor:
    """Applies the rotary encoding: each pair of channels is a complex number, and is multiplied by one of length 1."""
    pairs = torch.view_as_complex(tokens.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotations).flatten(-2).to(tokens.dtype)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    """Attends with one head. The values may be narrower than the keys."""
    width = values.shape[-1]
    if queries.device.type == "cpu":  # its fused kernel wants one width, and the other holds every score at once
        values = functional.pad(values, (0, keys.shape[-1] - width))
    mask = None if bias is None else bias.to(queries.dtype)[None, None, None]
    queries, keys, values = (part.to(queries.dtype)[None, None] for part in (queries, keys, values))
    return functional.scaled_dot_product_attention(queries, keys, values, attn_mask=mask)[0, 0, :, :width]


class MemoryAttention:
    def __init__(self, network: Any, image_side: int) -> None:
        self._network = network
        config = network.config
        device = network.no_object_pointer.device
        side = image_side // 16
        width = config.memory_attention_hidden_size
        self._frame_positions = 0.1 * _sine_encoding(side, width).to(device)
        self._memory_positions = _sine_encoding(side, config.memory_encoder_output_channels).to(device)
        angles = (_rows_and_columns(side).flip(1)[..., None] * _frequencies(width // 4)).flatten(1)
        self._rotations = torch.polar(torch.ones_like(angles), angles).to(device)
        max_age = config.max_object_pointers_in_encoder - 1
        self._age_frequencies = _frequencies(width // 4).repeat_interleave(2).to(device) / max_age

    def _gather_memory(
        self, memories: list[tuple[int, Memory]], pointers: list[tuple[int, Tensor]]
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Returns all remembered tokens, the same with position and age added, their rotations, and their bias."""
        tokens, positions, rotations, biases = [], [], [], []
        for age, memory in memories:
            cells = memory.sample.cells if memory.sample else slice(None)
            tokens.append(memory.tokens.float())
            positions.append(
                self._memory_positions[cells] + self._network.memory_temporal_positional_encoding[age - 1, 0]
            )
            rotations.append(self._rotations[cells])
            biases.append(memory.sample.log_counts if memory.sample else torch.zeros_like(tokens[-1][:, 0]))
        # A pointer is cut into tokens as wide as a memory's. They have an age and no position.
        tokens.append(torch.cat([pointer for _, pointer in pointers]).float().view(-1, tokens[0].shape[1]))
        angles = self._age_frequencies.new_tensor([age for age, _ in pointers])[:, None] * self._age_frequencies
        ages = self._network.temporal_positional_encoding_projection_layer(torch.cat([angles.sin(), angles.cos()], 1))
        positions.append(ages.float().repeat_interleave(len(tokens[-1]) // len(pointers), 0))
        rotations.append(self._rotations[:1].expand(len(tokens[-1]), -1))
        biases.append(torch.zeros_like(tokens[-1][:, 0]))
        values = torch.cat(tokens)
        sampled = any(memory.sample for _, memory in memories)
        return values, values + torch.cat(positions), torch.cat(rotations), torch.cat(biases) if sampled else None

    def __call__(
        self,
        coarse: Tensor,
        memories: list[tuple[int, Memory]],
        pointers: list[tuple[int, Tensor]],
        frame_sample: CellSample | None = None,
    ) -> Tensor:
        """Conditions features (1, C, h, w) on memories and pointers, which come with their ages."""
        values, memory_keys, rotations, bias = self._gather_memory(memories, pointers)
        grid = coarse.permute(0, 2, 3, 1)
        tokens = grid.flatten(0, 2) + self._frame_positions
        cells, self_bias = (frame_sample.cells, frame_sample.log_counts) if frame_sample else (slice(None), None)
        for layer in self._network.memory_attention.layers:
            self_attn = layer.self_attn
            normed = layer.layer_norm1(tokens)
            queries = _apply_rope(self_attn.q_proj(normed), self._rotations)
            keys = _apply_rope(self_attn.k_proj(normed[cells]), self._rotations[cells])
            tokens = tokens + self_attn.o_proj(_attend(queries, keys, self_attn.v_proj(normed[cells]), self_bias))

            cross_attn = layer.cross_attn_image
            queries = _apply_rope(cross_attn.q_proj(layer.layer_norm2(tokens)), self._rotations)
            # The weights of attention sum to 1, so the values can be widened after they are mixed.
            mixed = _attend(queries, _apply_rope(cross_attn.k_proj(memory_keys), rotations), values, bias)
            tokens = tokens + cross_attn.o_proj(cross_attn.v_proj(mixed))

            hidden = layer.activation(pointwise(layer.linear1, layer.layer_norm3(tokens).view(grid.shape)))
            tokens = tokens + pointwise(layer.linear2, hidden).flatten(0, 2)
        return self._network.memory_attention.layer_norm(tokens).view(grid.shape).permute(0, 3, 1, 2)
