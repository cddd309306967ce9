"""Runs SAM 2's image encoder on transformers' weights, with the same result and less work."""

from typing import Any, NamedTuple

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torch.nn import functional

_BAND = 4096
"""Tokens that a CPU takes at a time, so that what lies between two layers stays in its cache."""


class FeaturePyramid(NamedTuple):
    """Holds a frame's maps (1, C, h, w) at strides of 4, 8 and 16."""

    fine: Tensor
    middle: Tensor
    coarse: Tensor


def pointwise(layer: Any, tokens: Tensor) -> Tensor:
    """Applies a linear layer to (B, H, W, C). As a convolution it goes to oneDNN, which beats MKL on AMD's CPUs."""
    if tokens.device.type != "cpu":
        return layer(tokens)
    return functional.conv2d(tokens.permute(0, 3, 1, 2), layer.weight[..., None, None], layer.bias).permute(0, 2, 3, 1)


def _max_pool(grid: Tensor) -> Tensor:
    return functional.max_pool2d(grid.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)


def _window_partition(grid: Tensor, window: tuple[int, int], heads: int) -> Tensor:
    """Splits (1, H, W, C) into (windows, heads, tokens, C / heads)."""
    tiles = grid[0].unflatten(1, (-1, window[1])).unflatten(0, (-1, window[0])).transpose(1, 2)
    return tiles.reshape(-1, window[0] * window[1], heads, grid.shape[-1] // heads).transpose(1, 2)


def _forward_block(block: Any, grid: Tensor) -> Tensor:
    height, width = grid.shape[1:3]
    window = (block.window_size or height, block.window_size or width)
    normed = block.layer_norm1(grid)
    if block.query_stride:
        grid = _max_pool(pointwise(block.proj, normed))
    projected = pointwise(block.attn.qkv, normed)
    if height % window[0] or width % window[1]:
        # The windows are padded with zeros, whose projection is the bias.
        size = height + -height % window[0], width + -width % window[1]
        padded = block.attn.qkv.bias.to(projected).repeat(1, *size, 1)
        padded[:, :height, :width] = projected
        projected = padded
    queries, keys, values = projected.chunk(3, -1)
    heads = block.attn.num_attention_heads
    keys, values = _window_partition(keys, window, heads), _window_partition(values, window, heads)
    if block.query_stride:
        queries = _max_pool(queries)
        window = (window[0] // 2, window[1] // 2)
    mixed = functional.scaled_dot_product_attention(_window_partition(queries, window, heads), keys, values).transpose(
        1, 2
    )
    mixed = mixed.reshape(queries.shape[1] // window[0], -1, *window, queries.shape[-1]).transpose(1, 2)
    grid = grid + pointwise(block.attn.proj, mixed.reshape(queries.shape)[:, : grid.shape[1], : grid.shape[2]])
    hidden = block.mlp.activation(pointwise(block.mlp.proj_in, block.layer_norm2(grid)))
    return grid + pointwise(block.mlp.proj_out, hidden)


def _forward_in_bands(block: Any, grid: Tensor) -> Tensor:
    side = block.window_size
    if not side or grid.device.type != "cpu" or grid.shape[1] * grid.shape[2] <= _BAND:
        return _forward_block(block, grid)
    rows = side * max(1, _BAND // (side * grid.shape[2]))
    return torch.cat([_forward_block(block, band) for band in grid.split(rows, 1)], 1)


def _fuse_convs(first: Any, second: Any) -> tuple[Tensor, Tensor]:
    """Returns the weight and bias of one 1x1 convolution that does the work of these two in a row."""
    outer = second.weight.flatten(1)
    return (outer @ first.weight.flatten(1))[..., None, None], outer @ first.bias + second.bias


class ImageEncoder:
    """Encodes frames. It caches what all frames share, so make a new one when the weights change or move."""

    def __init__(self, network: Any, side: int) -> None:
        self._side = side
        self._trunk = network.vision_encoder.backbone
        self._neck = network.vision_encoder.neck.convs
        self._device = self._trunk.pos_embed.device
        self._mean = 255 * torch.tensor(IMAGENET_DEFAULT_MEAN, device=self._device).view(3, 1, 1)
        self._std = 255 * torch.tensor(IMAGENET_DEFAULT_STD, device=self._device).view(3, 1, 1)
        with torch.no_grad(), torch.autocast(self._device.type, enabled=False):
            cells = network.config.image_size // 4
            tile = self._trunk.pos_embed_window
            pos_embed = functional.interpolate(self._trunk.pos_embed, (cells, cells), mode="bicubic")
            # A smaller picture gets the middle of the positions. Squeezing them all in costs it 0.02 of J&F.
            start = (cells - side // 4) // (2 * tile.shape[-1]) * tile.shape[-1]
            middle = slice(start, start + side // 4)
            pos_embed = pos_embed[..., middle, middle] + tile.tile([side // 4 // length for length in tile.shape[-2:]])
            self._pos_embed = pos_embed.permute(0, 2, 3, 1).contiguous()
            self._fine = _fuse_convs(self._neck[3], network.mask_decoder.conv_s0)
            self._middle = _fuse_convs(self._neck[2], network.mask_decoder.conv_s1)

    @torch.no_grad()
    def __call__(self, frame: Tensor) -> FeaturePyramid:
        """Encodes a uint8 RGB frame (3, H, W) of any size."""
        # Only a CPU scales bytes, which it does fastest, and with the rounding that transformers has.
        pixels = frame[None] if self._device.type == "cpu" else frame[None].to(self._device).float()
        pixels = functional.interpolate(pixels, (self._side, self._side), mode="bilinear", antialias=True)
        pixels = ((pixels - self._mean) / self._std).contiguous(memory_format=torch.channels_last)
        grid = self._trunk.patch_embed.projection(pixels).permute(0, 2, 3, 1) + self._pos_embed
        stages = [stage.permute(0, 3, 1, 2) for stage in self._stages(grid)]
        coarse = self._neck[1](stages[2]) + functional.interpolate(self._neck[0](stages[3]), scale_factor=2.0)
        return FeaturePyramid(
            functional.conv2d(stages[0], *self._fine), functional.conv2d(stages[1], *self._middle), coarse
        )

    def _stages(self, grid: Tensor) -> list[Tensor]:
        """Returns the tokens (1, h, w, C) at the end of each stage."""
        stages = []
        for index, block in enumerate(self._trunk.blocks):
            grid = _forward_in_bands(block, grid)
            if index in self._trunk.stage_ends:
                stages.append(grid)
        return stages
