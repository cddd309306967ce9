"""MS-TCN (Abu Farha and Gall, 2019) and ActionFormer (Zhang, Wu and Li, 2022), as small as our ASFormer."""

import torch
from torch import nn
from torch.nn import functional

WIDTH = 48
LEVELS = 6


def attend(queries, keys, values, reach):
    steps = torch.arange(queries.shape[-2])
    return functional.scaled_dot_product_attention(queries, keys, values, (steps[:, None] - steps).abs() <= reach)


class Convolution(nn.Conv1d):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, values):
        return super().forward(values.mT).mT


def norm(values):
    return functional.layer_norm(values, values.shape[-1:])


class NoAttention(nn.Module):
    def forward(self, *_):
        return 0


def without_attention(asformer):
    """What remains is MS-TCN."""
    for stage in asformer.stages:
        for layer in stage.layers:
            layer.attention = NoAttention()
    return asformer


class LocalBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.projections, self.mixed = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH), nn.Dropout(0.1))

    def forward(self, values):
        heads = (part.unflatten(2, (4, -1)).transpose(1, 2) for part in self.projections(norm(values)).chunk(3, 2))
        values = values + self.mixed(attend(*heads, reach=9).transpose(1, 2).flatten(2))
        return values + self.mlp(norm(values))


class ActionFormer(nn.Module):
    """Gives for each place of a pyramid its class logits, and its distances in steps to the event's start and end."""

    def __init__(self, width, outputs):
        super().__init__()
        self.first = nn.Linear(width, WIDTH)
        self.embedding = nn.ModuleList(Convolution(WIDTH, WIDTH) for _ in range(2))
        self.blocks = nn.ModuleList(LocalBlock() for _ in range(LEVELS))
        self.classify, self.regress = (
            nn.Sequential(Convolution(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU(), Convolution(WIDTH, count))
            for count in (outputs - 1, 2)
        )

    def forward(self, values, _):
        hidden, levels = self.first(values), []
        for layer in self.embedding:
            hidden = norm(layer(hidden)).relu()
        for level, block in enumerate(self.blocks):
            hidden = block(hidden.unflatten(1, (-1, 2)).amax(2) if level else hidden)
            levels.append(
                (self.classify(norm(hidden)) - 4, functional.softplus(self.regress(norm(hidden)) + 1) * 2**level)
            )
        return levels


def detection_loss(levels, targets):
    """The focal loss and the distance-IoU loss, at places near an event's middle on the level that suits its length."""
    shares, counts = targets[..., :-1], targets[..., -1]
    labels = torch.cat([shares, 1 - shares.sum(2, keepdim=True)], 2).argmax(2)
    runs = functional.pad((labels.diff() != 0).cumsum(1), (1, 0))
    same = runs[:, :, None] == runs[:, None]
    distances = torch.stack([same.tril().sum(2), same.triu().sum(2)], 2) - 0.5
    total = positives = 0
    for level, (logits, found) in enumerate(levels):
        stride = 2**level
        label, true, count = (values[:, stride // 2 :: stride] for values in (labels, distances, counts))
        reach = true.amax(2)
        suits = (reach <= 4 * stride) & (true.diff()[..., 0].abs() <= 3 * stride) | (level == LEVELS - 1)
        positive = (suits & (reach > (2 * stride if level else 0)) & (label < shares.shape[2])) * count
        truth = functional.one_hot(label, shares.shape[2] + 1)[..., :-1] * positive[..., None]
        focal = (
            functional.binary_cross_entropy_with_logits(logits, truth, reduction="none")
            * (logits.sigmoid() - truth) ** 2
        )
        union = torch.maximum(found, true).sum(2)
        misfit = 1 - torch.minimum(found, true).sum(2) / union + ((found - true).diff()[..., 0] / 2 / union) ** 2
        total = total + (focal * (0.75 - 0.5 * truth) * count[..., None]).sum() + (misfit * positive).sum()
        positives += positive.sum()
    return total / (positives + 1)


def detections(levels):
    """Returns (class, start, end, score) in steps for one recording, after non-maximum suppression."""
    places = torch.cat([torch.arange(len(logits[0])) * 2**n + 2**n // 2 + 0.5 for n, (logits, _) in enumerate(levels)])
    logits, distances = (torch.cat(parts, 1)[0] for parts in zip(*levels, strict=True))
    scores, labels = logits.sigmoid().max(1)
    rows = torch.stack([labels, places - distances[:, 0], places + distances[:, 1], scores], 1)[scores > 0.05]
    kept = []
    for row in sorted(rows.tolist(), key=lambda row: -row[3]):
        if all(
            min(row[2], end) - max(row[1], start) < 0.3 * (max(row[2], end) - min(row[1], start))
            for _, start, end, _ in kept
        ):
            kept.append(row)
    return kept
