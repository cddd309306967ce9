"""FEELVOS at a laptop's size, made to learn from a few videos in minutes.

It matches at stride 8 and not 4, and wins the detail back in two narrow stages. Beside the paper's three cues, its head
gets those of `cues`, and each cue's lead over the other objects.
"""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reelwright.encoders.image_backbone import feature_backbone
from reelwright.encoders.per_sample_rng import chances
from reelwright.encoders.pooling import adaptive_average
from reelwright.tasks.segment.models import cues
from reelwright.tasks.segment.models.feelvos import (
    Appearance,
    Design,
    Embedding,
    Encoded,
    Feelvos,
    Past,
    one_hot,
    resized,
    some_cells,
)

_EMBEDDING_WIDTH, _LOOK_WIDTH, _EDGE_WIDTH = 96, 12, 8
_WIDTHS = (48, 24, 12)
_GIVEN_KEYS, _RECENT_KEYS, _FINE_SAMPLES = 768, 384, 2048
_LOOK_DROPOUT = 0.5
_WHITENING = 0.25
_EMBEDDING_SHARE = 0.1
"""Of the learning rate. It starts out good, and a few videos would make it worse."""


def _conv(inputs: int, outputs: int, kernel: int = 3, rate: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2 * rate, dilation=rate)


def _up(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps, like.shape[-2:], mode="bilinear")


class _Stage(nn.Module):
    """Runs once for each object, with shared weights, and gives features and a logit."""

    def __init__(self, cue_count: int, shared: int, coarser: int, width: int, rates: Sequence[int]) -> None:
        super().__init__()
        self.cues, self.shared = _conv(2 * cue_count, width, 1), _conv(shared, width, 1)
        self.coarser = _conv(coarser, width, 1) if coarser else None
        self.layers = nn.ModuleList(_conv(width, width, rate=rate) for rate in rates)
        self.logit = _conv(width, 1, 1)
        vars(self.logit)["plain_steps"] = True

    def forward(
        self, evidence: Sequence[Tensor], shared: Tensor, coarser: list[Tensor], finer: "_Stage | None"
    ) -> tuple[list[Tensor], Tensor]:
        """Each piece of evidence is (objects, h, w), and is higher where the object is likelier.

        The objects go through in chunks. Of each chunk's features only what the `finer` stage takes of them is kept,
        and that stage uses them up as its `coarser`.
        """
        shared = self.shared(shared[None])
        handed_on, logits = [], []
        for start in range(0, len(evidence[0]), cues.OBJECTS_A_CHUNK):
            chunk = slice(start, start + cues.OBJECTS_A_CHUNK)
            own = [cue[chunk].float() for cue in evidence] + [2 * cues.leads(cue, chunk) for cue in evidence]
            features = self.cues(torch.stack(own, 3).permute(0, 3, 1, 2)) + shared
            if coarser:
                features = features + _up(coarser.pop(0), features)
            for layer in self.layers:
                features = features + layer(F.relu(features))
            features = F.relu(features)
            logits.append(self.logit(features)[:, 0].float())
            if finer is not None and finer.coarser is not None:
                handed_on.append(finer.coarser(features))
        return handed_on, torch.cat(logits)


class _Head(nn.Module):
    def __init__(self, shallow: int, middle: int) -> None:
        super().__init__()
        self.look, self.texture = _conv(middle, _LOOK_WIDTH, 1), _conv(shallow, _LOOK_WIDTH, 1)
        self.edges = nn.Sequential(nn.Conv2d(3, _EDGE_WIDTH, 5, 2, 2), nn.ReLU())
        self.coarse = _Stage(9, _LOOK_WIDTH + 1, 0, _WIDTHS[0], (1, 2, 4, 8, 1))
        self.middle = _Stage(7, _LOOK_WIDTH + 1, _WIDTHS[0], _WIDTHS[1], (1, 2))
        self.fine = _Stage(4, _EDGE_WIDTH + 1, _WIDTHS[1], _WIDTHS[2], (1, 1))


class LightFeelvos(Feelvos):
    takes_flow = zooms = True

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.backbone, (shallow, middle, deep) = feature_backbone(design.backbone, (4, 8, 16))
        self.embedding = Embedding(middle + deep, _EMBEDDING_WIDTH, noise=0)
        vars(self.embedding)["lr_scale"] = _EMBEDDING_SHARE
        self.head = _conv(middle + deep, len(design.classes) + 1) if design.classes else _Head(shallow, middle + deep)
        self.takes_flow = not (design.classes or design.embedding_only)

    def adaptable(self) -> list[nn.Module]:
        """Only how things look. Videos made of one frame would teach the head that flow and colour never fail."""
        looks = [self.head.look, self.head.texture] if isinstance(self.head, _Head) else []
        return [self.embedding, *looks]

    def _features(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        shallow, middle, deep = (F.normalize(maps.float(), dim=1) for maps in self.backbone(pictures))
        return shallow, torch.cat([0.6 * middle, 0.8 * _up(deep, middle)], 1)

    @torch.no_grad()
    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """The embedding starts as the features' main directions, which keep more than any others."""
        cells = torch.cat([self._features(self.standardised(some))[1].movedim(1, 3).flatten(0, 2) for some in batches])
        variances, directions = (part.flip(-1) for part in torch.linalg.eigh(cells.T.cov().cpu()))
        variances = variances.clamp(min=1e-4 * float(variances[0]) + 1e-12)
        kept = (directions * (variances / variances[0]) ** -_WHITENING).T[:_EMBEDDING_WIDTH].to(cells.device)
        mixing = self.embedding[1]
        mixing.weight[: len(kept), :, 0, 0], mixing.bias[: len(kept)] = kept, -kept @ cells.mean(0)  # type: ignore[operator]

    def maps(self, frames: Tensor) -> dict[str, Tensor]:
        pictures = self.standardised(frames)
        shallow, features = self._features(pictures)
        if not isinstance(head := self.head, _Head):
            return {"classes": head(features * features.shape[1] ** 0.5)}
        colours = F.avg_pool2d(frames.contiguous(memory_format=torch.channels_last) / 255, 2, ceil_mode=True)
        look = head.look(features * features.shape[1] ** 0.5)
        if self.training:  # or the head would learn the few kinds of object that it sees, and not to match
            look = look * (chances(look) > _LOOK_DROPOUT)
        return {
            "embedding": F.normalize(self.embedding(features).float(), dim=1) * 1.25,
            "features": features,
            "shallow": torch.cat([shallow, adaptive_average(colours, shallow.shape[2:]) - 0.5], 1),
            "look": look,
            "texture": head.texture(shallow * shallow.shape[1] ** 0.5),
            "edges": head.edges(pictures),
            "colours": colours,
            "bins": cues.colour_bins(colours),
        }

    def appearances(self, encoded: Encoded, labels: Tensor, objects: int, given: bool) -> list[Appearance | None]:
        masks, found = one_hot(labels, objects), list[Appearance | None]()
        shares = {name: self.scaled(masks, encoded[name]) for name in ("features", "shallow", "bins")}

        def cells(name: str, number: int, most: int) -> Tensor:
            # A small or thin object fills no cell, so those count that hold the most of it.
            own = shares[name][number]
            return some_cells(own > own.max() / 2, most)

        for number, present in enumerate(masks.flatten(1).any(1).tolist()):
            if not present:
                found.append(None)
                continue
            coarse = cells("features", number, _GIVEN_KEYS if given else _RECENT_KEYS)
            statistics = {
                "features": cues.moments(encoded["features"].flatten(1).T[coarse]),
                "shallow": cues.moments(encoded["shallow"].flatten(1).T[cells("shallow", number, _FINE_SAMPLES)]),
                "bins": cues.colour_shares(encoded["bins"].flatten()[cells("bins", number, 4 * _FINE_SAMPLES)]),
            }
            found.append(Appearance(encoded["embedding"].flatten(1).T.index_select(0, coarse), statistics))
        return found

    def _statistics(self, past: Past, name: str) -> list[Tensor | None]:
        """True masks count as much as all the recent ones together."""
        sides = [
            side
            for side, switch in ((past.given, "global"), (past.recent, "previous"))
            if switch not in self.design.without
        ]
        means = [
            [_mean([one.statistics[name] for one in side[number]]) for side in sides if side[number]]
            for number in range(len(past.given))
        ]
        return [_mean(own) if own else None for own in means]

    def head_logits(self, encoded: Encoded, past: Past) -> Tensor:
        head, colours, texture, look = self.head, encoded["colours"], encoded["texture"], encoded["look"]
        assert isinstance(head, _Head)
        assert past.flow is not None
        with torch.no_grad():
            flow, before = self.scaled(past.flow, colours) / 2, self.scaled(self.feedback(past), colours)
            carried, earlier = cues.moved(torch.cat([before, past.previous["colours"]]), flow).split([len(before), 3])
            surprise = (8 * (colours - earlier).abs().mean(0, keepdim=True)).tanh()
            colour = cues.by_colour(encoded["bins"], self._statistics(past, "bins"))
            carried_4, colour_4, flow_4 = (self.scaled(maps, texture) for maps in (carried, colour, flow))
            motion = _likeness(cues.from_surroundings(flow_4, flow_4, carried_4, 8).sqrt())
            shallow = cues.regressed(encoded["shallow"], self._statistics(past, "shallow"))
            deep = cues.regressed(encoded["features"], self._statistics(past, "features"))

        matched = self.global_cue(encoded, past.given), self.global_cue(encoded, past.recent, "previous")
        evidence = [
            *(2 - 3 * distance for distance in (*matched, self.local_cue(encoded, past))),
            *(self.scaled(cue, look) for cue in (before, carried_4, colour_4, motion, shallow)),
            deep,
        ]
        features, coarse = head.coarse(evidence, torch.cat([look, self.scaled(surprise, look)]), [], head.middle)

        logits = resized(4 * coarse, texture.shape[1:])
        so_far, earlier_texture = logits.detach().softmax(0), cues.moved(past.previous["texture"], flow_4 / 2)
        like_now = _likeness(cues.from_surroundings(texture, texture, so_far, 4) / _LOOK_WIDTH)
        like_before = _likeness(cues.from_surroundings(texture, earlier_texture, carried_4, 2) / _LOOK_WIDTH)
        evidence = [so_far, carried_4, colour_4, motion, shallow, like_now, like_before]
        shared = torch.cat([texture, self.scaled(surprise, texture)])
        features, change = head.middle(evidence, shared, features, head.fine)

        logits = resized(logits + 2 * change, colours.shape[1:])
        with torch.no_grad():
            so_far = logits.softmax(0)
            like_now = _likeness(4 * cues.from_surroundings(colours, colours, so_far, 4).sqrt())
        shared = torch.cat([encoded["edges"], surprise])
        _, change = head.fine([so_far, carried, colour, like_now], shared, features, None)
        return logits + 2 * change


def _likeness(distance: Tensor) -> Tensor:
    return 1 / (1 + distance)


def _mean(tensors: Sequence[Tensor]) -> Tensor:
    return sum(tensors[1:], tensors[0]) / len(tensors)
