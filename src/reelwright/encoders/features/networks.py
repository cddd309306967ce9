"""Defines ResNet-18 and the blocks of DINOv2-S with timm's names for their weights. Importing timm takes seconds."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.encoders.layers import init_kaiming_normal


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        nn.init.zeros_(self.bn2.weight)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, maps: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu_())) + self.downsample(maps)).relu_()


class ResNet(nn.Module):
    """ResNet-18 (He et al., 2016). It maps images to the maps of its last two stages."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(BasicBlock(64, 64), BasicBlock(64, 64))
        self.layer2 = nn.Sequential(BasicBlock(64, 128), BasicBlock(128, 128))
        self.layer3 = nn.Sequential(BasicBlock(128, 256), BasicBlock(256, 256))
        self.layer4 = nn.Sequential(BasicBlock(256, 512), BasicBlock(512, 512))
        init_kaiming_normal(self)

    @property
    def layers(self) -> list[nn.Sequential]:
        return [self.layer1, self.layer2, self.layer3, self.layer4]

    def stem(self, images: Tensor) -> Tensor:
        return functional.max_pool2d(self.bn1(self.conv1(images)), 3, 2, 1).relu()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        third = self.layer3(self.layer2(self.layer1(self.stem(images))))
        return third, self.layer4(third)


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.full((width,), 1e-5))

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens * self.gamma


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        queries, keys, values = self.qkv(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        return self.proj(functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, 4 * width)
        self.fc2 = nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(functional.gelu(self.fc1(tokens)))


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, eps=1e-6)
        self.attn = Attention(width, heads)
        self.ls1 = LayerScale(width)
        self.norm2 = nn.LayerNorm(width, eps=1e-6)
        self.mlp = Mlp(width)
        self.ls2 = LayerScale(width)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.ls1(self.attn(self.norm1(tokens)))
        return tokens + self.ls2(self.mlp(self.norm2(tokens)))


class VisionTransformer(nn.Module):
    """DINOv2-S (Oquab et al., 2023) at any size. Its positions are resampled as in its training, unlike timm's."""

    width = 384
    patch = 14
    _GRID = 37

    def __init__(self) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.zeros(1, 1, self.width))
        self.pos_embed = nn.Parameter(torch.empty(1, 1 + self._GRID**2, self.width))
        nn.init.normal_(self.pos_embed, std=0.02)
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, self.width, self.patch, self.patch)})
        self.blocks = nn.Sequential(*(TransformerBlock(self.width, 6) for _ in range(12)))
        self.norm = nn.LayerNorm(self.width, eps=1e-6)

    def embed(self, images: Tensor) -> Tensor:
        """Return the class token and then the patches, row by row."""
        maps = self.patch_embed["proj"](images)
        positions = self.pos_embed[:, 1:].unflatten(1, (self._GRID, self._GRID)).permute(0, 3, 1, 2)
        patches = (maps + functional.interpolate(positions, maps.shape[-2:], mode="bicubic")).flatten(2).transpose(1, 2)
        first = (self.cls_token + self.pos_embed[:, :1]).expand(patches.shape[0], -1, -1)
        return torch.cat([first, patches], 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.blocks(self.embed(images)))
