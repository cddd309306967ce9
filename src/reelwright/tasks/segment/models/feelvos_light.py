"""Defines a small FEELVOS, which learns from a few videos in minutes on a laptop.

It matches at stride 8 and not 4, and wins the detail back in two narrow stages. Beside the paper's three cues, its head
gets those of `cues`, and each cue's margin over the other objects.
"""

from collections.abc import Iterable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reelwright.encoders.image_backbone import create_feature_backbone
from reelwright.encoders.per_sample_rng import rand_per_sample
from reelwright.encoders.pooling import adaptive_avg_pool2d
from reelwright.tasks.segment.models import cues
from reelwright.tasks.segment.models.feelvos import (
    Appearance,
    Design,
    Embedding,
    Feelvos,
    FrameFeatures,
    History,
    resize_maps,
    subsample_cells,
)

_EMBEDDING_WIDTH = 96
_LOOK_WIDTH = 12
_EDGE_WIDTH = 8
_WIDTHS = (48, 24, 12)
_GIVEN_KEYS = 768
_RECENT_KEYS = 384
_FINE_SAMPLES = 2048
_LOOK_DROPOUT = 0.5
_WHITENING = 0.25
_EMBEDDING_LR_SCALE = 0.1
"""The embedding learns slowly: it starts out good, and a few videos would make it worse."""


def _conv(in_chs: int, out_chs: int, kernel: int = 3, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_chs, out_chs, kernel, padding=kernel // 2 * dilation, dilation=dilation)


def _upsample_like(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps, like.shape[-2:], mode="bilinear")


class _Stage(nn.Module):
    """Runs once for each object, with shared weights, and gives features and a logit."""

    def __init__(self, cue_count: int, shared: int, coarser: int, width: int, rates: Sequence[int]) -> None:
        super().__init__()
        self.cues = _conv(2 * cue_count, width, 1)
        self.shared = _conv(shared, width, 1)
        self.coarser = _conv(coarser, width, 1) if coarser else None
        self.layers = nn.ModuleList(_conv(width, width, dilation=dilation) for dilation in rates)
        self.logit = _conv(width, 1, 1)
        vars(self.logit)["skip_muon"] = True

    def forward(
        self, evidence: Sequence[Tensor], shared: Tensor, coarser: list[Tensor], finer: "_Stage | None"
    ) -> tuple[list[Tensor], Tensor]:
        """Weigh the evidence. Each piece is (objects, h, w), and is higher where the object is likelier.

        The objects go through in chunks. Of each chunk's features only what the `finer` stage takes of them is kept,
        and that stage uses them up as its `coarser`.
        """
        shared = self.shared(shared[None])
        for_finer, logits = [], []
        for start in range(0, len(evidence[0]), cues.OBJECTS_PER_CHUNK):
            chunk = slice(start, start + cues.OBJECTS_PER_CHUNK)
            channels = [cue[chunk].float() for cue in evidence] + [2 * cues.margins(cue, chunk) for cue in evidence]
            features = self.cues(torch.stack(channels, 3).permute(0, 3, 1, 2)) + shared
            if coarser:
                features = features + _upsample_like(coarser.pop(0), features)
            for layer in self.layers:
                features = features + layer(F.relu(features))
            features = F.relu(features)
            logits.append(self.logit(features)[:, 0].float())
            if finer is not None and finer.coarser is not None:
                for_finer.append(finer.coarser(features))
        return for_finer, torch.cat(logits)


class _Head(nn.Module):
    def __init__(self, shallow: int, middle: int) -> None:
        super().__init__()
        self.look = _conv(middle, _LOOK_WIDTH, 1)
        self.texture = _conv(shallow, _LOOK_WIDTH, 1)
        self.edges = nn.Sequential(nn.Conv2d(3, _EDGE_WIDTH, 5, 2, 2), nn.ReLU())
        self.coarse = _Stage(9, _LOOK_WIDTH + 1, 0, _WIDTHS[0], (1, 2, 4, 8, 1))
        self.middle = _Stage(7, _LOOK_WIDTH + 1, _WIDTHS[0], _WIDTHS[1], (1, 2))
        self.fine = _Stage(4, _EDGE_WIDTH + 1, _WIDTHS[1], _WIDTHS[2], (1, 1))


class LightFeelvos(Feelvos):
    takes_flow = zooms = True

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.backbone, (shallow, middle, deep) = create_feature_backbone(design.backbone, (4, 8, 16))
        self.embedding = Embedding(middle + deep, _EMBEDDING_WIDTH, noise=0)
        vars(self.embedding)["lr_scale"] = _EMBEDDING_LR_SCALE
        self.head = _conv(middle + deep, len(design.classes) + 1) if design.classes else _Head(shallow, middle + deep)
        self.takes_flow = not (design.classes or design.embedding_only)

    def adaptable_modules(self) -> list[nn.Module]:
        """Leaves out the head's stages. Videos made of one frame would teach them that flow and colour never fail."""
        looks = [self.head.look, self.head.texture] if isinstance(self.head, _Head) else []
        return [self.embedding, *looks]

    def _backbone_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        shallow, middle, deep = (F.normalize(maps.float(), dim=1) for maps in self.backbone(images))
        return shallow, torch.cat([0.6 * middle, 0.8 * _upsample_like(deep, middle)], 1)

    @torch.no_grad()
    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Starts the embedding as the features' principal components, from batches of uint8 frames (N, 3, H, W)."""
        features = (self._backbone_features(self.normalise(frames))[1] for frames in batches)
        cells = torch.cat([maps.movedim(1, 3).flatten(0, 2) for maps in features])
        variances, directions = (part.flip(-1) for part in torch.linalg.eigh(cells.T.cov().cpu()))
        variances = variances.clamp(min=1e-4 * float(variances[0]) + 1e-12)
        kept = (directions * (variances / variances[0]) ** -_WHITENING).T[:_EMBEDDING_WIDTH].to(cells.device)
        mixing = self.embedding[1]
        mixing.weight[: len(kept), :, 0, 0] = kept  # type: ignore[operator]
        mixing.bias[: len(kept)] = -kept @ cells.mean(0)  # type: ignore[operator]

    def forward_features(self, frames: Tensor) -> dict[str, Tensor]:
        images = self.normalise(frames)
        shallow, features = self._backbone_features(images)
        head = self.head
        if not isinstance(head, _Head):
            return {"classes": head(features * features.shape[1] ** 0.5)}
        colours = F.avg_pool2d(frames.contiguous(memory_format=torch.channels_last) / 255, 2, ceil_mode=True)
        look = head.look(features * features.shape[1] ** 0.5)
        if self.training:  # or the head would learn the few kinds of object that it sees, and not to match
            look = look * (rand_per_sample(look) > _LOOK_DROPOUT)
        return {
            "embedding": F.normalize(self.embedding(features).float(), dim=1) * 1.25,
            "features": features,
            "shallow": torch.cat([shallow, adaptive_avg_pool2d(colours, shallow.shape[2:]) - 0.5], 1),
            "look": look,
            "texture": head.texture(shallow * shallow.shape[1] ** 0.5),
            "edges": head.edges(images),
            "colours": colours,
            "bins": cues.colour_bins(colours),
        }

    def appearances(self, encoded: FrameFeatures, labels: Tensor, objects: int, given: bool) -> list[Appearance | None]:
        def cells(name: str, mask: Tensor, limit: int) -> Tensor:
            # A small or thin object fills no cell, so those count that hold the most of it.
            share = self.resize_like(mask, encoded[name])
            return subsample_cells(share > share.max() / 2, limit)

        found = list[Appearance | None]()
        for number in range(objects):
            mask = (labels == number).float()
            if not mask.any():
                found.append(None)
                continue
            coarse = cells("features", mask, _GIVEN_KEYS if given else _RECENT_KEYS)
            statistics = {
                "features": cues.moments(encoded["features"].flatten(1).T[coarse]),
                "shallow": cues.moments(encoded["shallow"].flatten(1).T[cells("shallow", mask, _FINE_SAMPLES)]),
                "bins": cues.colour_histogram(encoded["bins"].flatten()[cells("bins", mask, 4 * _FINE_SAMPLES)]),
            }
            found.append(Appearance(encoded["embedding"].flatten(1).T.index_select(0, coarse), statistics))
        return found

    def _statistics(self, history: History, name: str) -> Iterator[Tensor | None]:
        """Averages each object's statistic. True masks count as much as all the recent ones together."""
        sources = {"global": history.given, "previous": history.recent}
        used = [source for switch, source in sources.items() if switch not in self.design.without]
        for number in range(len(history.given)):
            stored = [[frame.statistics[name] for frame in source[number]] for source in used if source[number]]
            means = [_mean(values if name == "bins" else list(map(cues.as_square, values))) for values in stored]
            yield _mean(means) if means else None

    def forward_head(self, encoded: FrameFeatures, history: History) -> Tensor:
        head = self.head
        colours, texture, look = encoded["colours"], encoded["texture"], encoded["look"]
        assert isinstance(head, _Head)
        assert history.flow is not None
        with torch.no_grad():
            flow = self.resize_like(history.flow, colours) / 2
            before = self.resize_like(self.previous_probabilities(history), colours)
            joined = cues.warp_by_flow(torch.cat([before, history.previous["colours"]]), flow)
            warped, earlier = joined.split([len(before), 3])
            before = self.resize_like(before, look)
            warp_error = (8 * (colours - earlier).abs().mean(0, keepdim=True)).tanh()
            colour = cues.colour_probabilities(encoded["bins"], self._statistics(history, "bins"))
            warped_4, colour_4, flow_4 = (self.resize_like(maps, texture) for maps in (warped, colour, flow))
            motion = _similarity(cues.distance_to_local_mean(flow_4, flow_4, warped_4, 8).sqrt())
            shallow = cues.ridge_scores(encoded["shallow"], self._statistics(history, "shallow"))
            deep = cues.ridge_scores(encoded["features"], self._statistics(history, "features"))

        matched = self.global_cue(encoded, history.given), self.global_cue(encoded, history.recent, "previous")
        evidence = [
            *(2 - 3 * distance for distance in (*matched, self.local_cue(encoded, history))),
            before,
            *(self.resize_like(cue, look) for cue in (warped_4, colour_4, motion, shallow)),
            deep,
        ]
        features, coarse = head.coarse(evidence, torch.cat([look, self.resize_like(warp_error, look)]), [], head.middle)

        logits = resize_maps(4 * coarse, texture.shape[1:])
        estimate = logits.detach().softmax(0)
        earlier_texture = cues.warp_by_flow(history.previous["texture"], flow_4 / 2)
        like_now = _similarity(cues.distance_to_local_mean(texture, texture, estimate, 4) / _LOOK_WIDTH)
        like_before = _similarity(cues.distance_to_local_mean(texture, earlier_texture, warped_4, 2) / _LOOK_WIDTH)
        evidence = [estimate, warped_4, colour_4, motion, shallow, like_now, like_before]
        shared = torch.cat([texture, self.resize_like(warp_error, texture)])
        features, change = head.middle(evidence, shared, features, head.fine)

        del evidence, warped_4, colour_4, motion, shallow, like_now, like_before  # each has a map for every object
        logits = resize_maps(logits + 2 * change, colours.shape[1:])
        with torch.no_grad():
            estimate = logits.softmax(0)
            like_now = _similarity(cues.distance_to_local_mean(colours, colours, estimate, 4).sqrt_().mul_(4))
        shared = torch.cat([encoded["edges"], warp_error])
        _, change = head.fine([estimate, warped, colour, like_now], shared, features, None)
        return logits.add(change, alpha=2)


def _similarity(distance: Tensor) -> Tensor:
    return (1 + distance).reciprocal_()


def _mean(tensors: Sequence[Tensor]) -> Tensor:
    return sum(tensors[1:], tensors[0]) / len(tensors)
