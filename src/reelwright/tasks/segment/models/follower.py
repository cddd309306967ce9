"""Follows one object: by the optical flow while that agrees with SAM 2, and else by SAM 2 on a small window."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.models.flow import backward_flow
from reelwright.tasks.segment.models.sam2_encoder import FeaturePyramid
from reelwright.tasks.segment.models.sam2_int8 import FastSteps
from reelwright.tasks.segment.models.sam2_memory import MemoryBank
from reelwright.tasks.segment.models.sam2_steps import Prediction, resize_plane
from reelwright.tasks.segment.models.search import Pair, Search, colour_likeness, colour_shares
from reelwright.tasks.segment.models.zoom import Box, View, bounding_box, box_area, centre_and_extent, window_around

_SIDE = 256
_THIN_SIDE = 320
"""A window is scaled to one of these. The second costs half as much again, and helps only with thin parts."""
_THIN = 0.9
"""A mask has thin parts if its IoU with a copy at the resolution of the logits is lower."""
_MARGIN = 0.3
_SHRINK = 0.9
"""An object that is partly hidden looks small for a while, so its window closes in by at most this much a step."""
_MEMORY_FRAMES = 2
_POINTER_FRAMES = 15
_MASK_LOGIT = 6.0

_AGREES = 0.92
_AGREEMENT_STEP = 0.03
"""The flow alone gets one frame more for each step that its IoU with SAM is above `_AGREES`, or one less if below."""
_MOST_FLOW_FRAMES = 3
_MISMATCH = 24
_MOST_MISMATCHED = 0.2
"""SAM is asked early once this share of the object differs by `_MISMATCH` levels from what the flow brought there."""

_CONTINUES = 0.2
"""With a lower IoU, a mask does not continue the one before."""
_SURE = 4.0
"""SAM's logit that an object is visible is mostly from 4 to 8 if it is, and up to 3 for something like it."""
_SURE_SHARE = 0.7
"""This share of an object's usual logit is needed in a new place, and is enough for one that never scores well."""
_SAME_COLOURS = 0.7
_USUAL_LIKENESS = 0.8
_COLOUR_WEIGHT = 15.0
_FEATURE_WEIGHT = 10.0
"""In a new place, colours and features that agree better than usual add to the logit, and worse ones take from it."""
_GROWTH = 2.0
_GROWTH_WEIGHT = 2.0
"""So does a box whose area has grown by more than `_GROWTH`. A smaller one may be only partly in view."""
_LOOK_ALIKE_PAUSE = 15
_SEARCH_WIDENING = 1.4
_BENEFIT_OF_DOUBT = 2.0
"""A search adds this to the logit, as what it finds is looked at again."""
_WHOLE = 0.7
"""An object whose box has this share of its usual area is taken to be in full view."""


@dataclass(frozen=True)
class Sighting:
    """Holds a window of one frame, with the object's logits at the size of the picture."""

    view: View
    picture: Pixels
    logits: NDArray[np.float32]

    def full_size_logits(self) -> NDArray[np.float32]:
        left, top, right, bottom = self.view.box
        return np.asarray(cv2.resize(self.logits, (right - left, bottom - top)), np.float32)

    @cached_property
    def box(self) -> Box | None:
        """The mask's box in the frame."""
        box = bounding_box(self.full_size_logits() > 0)
        left, top = self.view.box[:2]
        return box and (box[0] + left, box[1] + top, box[2] + left, box[3] + top)

    @cached_property
    def colours(self) -> NDArray[np.float64]:
        return colour_shares(self.picture[self.logits > 0])

    def is_cut_off(self, size: tuple[int, ...]) -> bool:
        """Tells whether the mask reaches an edge of the window beyond which the frame goes on."""
        edges = zip(self.box or (), self.view.box, (0, 0, size[1], size[0]), strict=False)
        return any(abs(own - edge) < 2 and edge != limit for own, edge, limit in edges)

    def iou(self, other: "Sighting") -> float:
        theirs = self.view.warp_from(other.logits[None], other.view)[0] > 0
        return _iou(self.logits > 0, theirs)


class _Answer(NamedTuple):
    sighting: Sighting
    features: FeaturePyramid
    prediction: Prediction
    score: float
    """The logit that the object is visible."""


def _iou(one: NDArray[np.bool_], other: NDArray[np.bool_]) -> float:
    return int(np.count_nonzero(one & other)) / max(1, int(np.count_nonzero(one | other)))


def _mean_feature(features: FeaturePyramid, sighting: Sighting) -> Tensor:
    """Returns the direction (C,) of the encoder's features within the mask."""
    cells = normalize(features.coarse[0].float(), dim=0)
    share = resize_plane(torch.from_numpy(sighting.logits > 0), cells.shape[1:], antialias=True)
    return normalize((cells * share.to(cells.device)).sum((1, 2)), dim=0).cpu()


def side_for(mask: NDArray[np.bool_]) -> int:
    """Returns the side for an object's windows: the larger if the smaller's logits are too coarse to draw its mask."""
    box = bounding_box(mask)
    assert box is not None
    inside = mask[View(window_around(*centre_and_extent(box), _MARGIN, mask.shape), (0, 0)).region]
    coarse = cv2.resize(inside.astype(np.float32), (_SIDE // 4,) * 2, interpolation=cv2.INTER_AREA)
    return _SIDE if _iou(inside, cv2.resize(coarse.round(), inside.shape[::-1]) > 0.5) > _THIN else _THIN_SIDE


class Follower:
    """Call `correct` with the first mask, and then `step` or `correct` or both on each frame."""

    def __init__(self, steps: FastSteps, size: tuple[int, ...]) -> None:
        self.steps = steps
        self._size = size
        self._bank = MemoryBank(_MEMORY_FRAMES, _POINTER_FRAMES)
        self._clock = 0
        """It counts remembered frames, so that memories do not age while the object is away."""
        self._last: Sighting | None = None
        self._search: Search | None = None
        self._centre, self._velocity, self._extent, self._whole_extent = np.zeros((4, 2))
        self._colours = np.zeros(0)
        self._feature = torch.zeros(0)
        """The `_mean_feature` when it was last in full view."""
        self._when_whole = self._bank, self._clock, self._colours
        self._usual_score = 2 * _SURE
        self._flow_frames = self._flow_frames_left = 0
        self._mismatched = 0.0

    def correct(self, frame: Pixels, mask: NDArray[np.bool_]) -> None:
        """Remembers a true mask. An empty one says that the object is hidden."""
        self._last = self._search = None
        self._flow_frames = self._flow_frames_left = 0
        if not (box := bounding_box(mask)):
            return
        self._centre, self._extent = centre_and_extent(box)
        self._whole_extent = self._extent
        self._velocity = np.zeros(2)
        self._bank = replace(self._bank, recent={}, pointers={})  # they may be of what is being corrected
        view = self._view(self._centre, self._extent)
        features = self._encode(frame, view)
        prediction = self.steps.use_given_mask(features, torch.from_numpy(mask[view.region].copy()))
        self._remember(features, prediction, prompted=True)
        share = cv2.resize(mask[view.region].astype(np.float32), view.size, interpolation=cv2.INTER_AREA)
        self._last = Sighting(view, view.crop_frame(frame), _MASK_LOGIT * (2 * np.asarray(share, np.float32) - 1))
        self._colours = colour_shares(frame[mask])
        self._feature = _mean_feature(features, self._last)
        self._when_whole = self._bank, self._clock, self._colours

    def step(self, frame: Pixels, taken: NDArray[np.bool_]) -> Sighting | None:
        """Finds the object in the next frame. `taken` has the other objects' pixels in the frame before."""
        found = self._last and self._follow(frame, self._last, taken)
        self._last = found = found or self._look_everywhere(frame, taken)
        if found and found.box:
            centre, extent = centre_and_extent(found.box)
            moved = centre - self._centre
            self._velocity = moved / self._search.frames if self._search else (self._velocity + moved) / 2
            self._centre = centre
            self._extent = np.maximum(extent, _SHRINK * self._extent)
            self._whole_extent = np.maximum(extent, 0.99 * self._whole_extent)
            self._search = None
        return found

    def _follow(self, frame: Pixels, last: Sighting, taken: NDArray[np.bool_]) -> Sighting | None:
        carried = self._carry(frame, last)
        centre, extent = centre_and_extent(carried.box) if carried.box else (self._centre, self._extent)
        trusted = self._flow_frames_left and self._mismatched < _MOST_MISMATCHED
        if trusted and self._is_in_full_view(carried) and not carried.is_cut_off(self._size):
            self._flow_frames_left -= 1
            return carried
        extent = np.maximum(extent, self._extent)
        answer = self._ask(frame, centre, extent)
        if answer.sighting.box and answer.sighting.is_cut_off(self._size):
            centre, seen = centre_and_extent(answer.sighting.box)
            answer = self._ask(frame, centre, 1.2 * np.maximum(extent, seen))
        if not answer.sighting.box:
            return None
        agreement = answer.sighting.iou(carried)
        continues = agreement > _CONTINUES and (self._is_sure(answer.score) or self._likeness(answer) > _SAME_COLOURS)
        if not (continues or self._recognises(answer, taken)):
            return None
        self._accept(answer, agreement)
        return answer.sighting

    def _carry(self, frame: Pixels, last: Sighting) -> Sighting:
        """Moves the window on at the object's speed, and the logits by the flow that is left."""
        box = np.reshape(last.view.box, (2, 2))
        left, top, right, bottom = (box + self._velocity.round().clip(-box[0], self._size[::-1] - box[1])).ravel()
        view = replace(last.view, box=(int(left), int(top), int(right), int(bottom)))
        picture = view.crop_frame(frame)
        sources = backward_flow(last.picture, picture) + np.indices(view.size, np.float32)[::-1]
        logits, expected = (
            cv2.remap(plane, sources[0], sources[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for plane in (last.logits, last.picture)
        )
        errors = cv2.absdiff(picture, expected)[logits > 0]
        self._mismatched += np.count_nonzero(errors.max(1) > _MISMATCH) / max(1, len(errors))
        return Sighting(view, picture, np.asarray(logits, np.float32))

    def _look_everywhere(self, frame: Pixels, taken: NDArray[np.bool_]) -> Sighting | None:
        """Looks at one place a frame, and once more closely if something is there."""
        if self._search is None:
            # Its last frames show a sliver, which is no guide to what will come back.
            self._bank, self._clock, self._colours = self._when_whole
            self._search = Search(frame, self._colours, self._centre, self._whole_extent)
        centre = self._search.best_place(frame, taken)
        if centre is None:
            return None
        extent = _SEARCH_WIDENING * np.maximum(self._whole_extent, self._whole_extent.mean())
        answer = self._ask(frame, centre, extent, _BENEFIT_OF_DOUBT)
        self._search.rule_out(answer.sighting.view.box)
        if not answer.sighting.box or self._likeness(answer) < _SAME_COLOURS:
            return None
        centre, extent = centre_and_extent(answer.sighting.box)
        answer = self._ask(frame, centre, np.maximum(extent, self._whole_extent))
        if not self._recognises(answer, taken):
            if answer.sighting.box:
                self._search.rule_out(answer.sighting.box, _LOOK_ALIKE_PAUSE)
            return None
        self._accept(answer, 0)
        return answer.sighting

    def _is_in_full_view(self, sighting: Sighting) -> bool:
        return bool(sighting.box and box_area(sighting.box) > _WHOLE * self._whole_extent.prod())

    def _is_sure(self, score: float) -> bool:
        return score > min(_SURE, _SURE_SHARE * self._usual_score)

    def _likeness(self, answer: _Answer) -> float:
        return colour_likeness(answer.sighting.colours, self._colours)

    def _recognises(self, answer: _Answer, taken: NDArray[np.bool_]) -> bool:
        """Tells whether something in a new place is this object, and not a look-alike or another tracked one."""
        sighting = answer.sighting
        if not sighting.box or taken[sighting.view.region][sighting.full_size_logits() > 0].mean() > 0.5:
            return False
        features = float(_mean_feature(answer.features, sighting) @ self._feature)
        growth = box_area(sighting.box) / self._whole_extent.prod()
        evidence = (
            answer.score
            + _COLOUR_WEIGHT * (self._likeness(answer) - _USUAL_LIKENESS)
            + _FEATURE_WEIGHT * (features - _USUAL_LIKENESS)
            - _GROWTH_WEIGHT * math.log(max(1, growth / _GROWTH))
        )
        return evidence > _SURE_SHARE * self._usual_score

    def _accept(self, answer: _Answer, agreement: float) -> None:
        more = math.ceil((agreement - _AGREES) / _AGREEMENT_STEP)
        self._flow_frames = min(max(0, self._flow_frames + more), _MOST_FLOW_FRAMES)
        self._flow_frames_left = self._flow_frames
        self._mismatched = 0
        if self._is_in_full_view(answer.sighting):
            self._usual_score += 0.2 * (answer.score - self._usual_score)
        if self._is_sure(answer.score):  # or one doubtful frame would teach it to follow something else
            self._remember(answer.features, answer.prediction, prompted=False)
            self._colours = 0.8 * self._colours + 0.2 * answer.sighting.colours
            if self._is_in_full_view(answer.sighting):
                self._feature = _mean_feature(answer.features, answer.sighting)
                self._when_whole = self._bank, self._clock, self._colours

    def _view(self, centre: Pair, extent: Pair) -> View:
        """Returns a window at the size for the flow, which is half of SAM's."""
        return View(window_around(centre, extent, _MARGIN, self._size), (self.steps.side // 2,) * 2)

    def _encode(self, frame: Pixels, view: View) -> FeaturePyramid:
        return self.steps.encode(torch.from_numpy(frame[view.region].copy()).permute(2, 0, 1))

    def _ask(self, frame: Pixels, centre: Pair, extent: Pair, benefit: float = 0) -> _Answer:
        steps = self.steps
        view = self._view(centre, extent)
        features = self._encode(frame, view)
        candidates = steps.decode(steps.condition_on_memory(features, self._bank, self._clock))
        prediction = steps.select_mask(candidates._replace(object_score=candidates.object_score + benefit))
        logits = cv2.resize(prediction.logits.cpu().numpy(), view.size, interpolation=cv2.INTER_CUBIC)
        sighting = Sighting(view, view.crop_frame(frame), np.asarray(logits, np.float32))
        return _Answer(sighting, features, prediction, float(candidates.object_score))

    def _remember(self, features: FeaturePyramid, prediction: Prediction, prompted: bool) -> None:
        memory = self.steps.encode_memory(features, prediction, self._clock, prompted)
        self._bank = self._bank.copy()  # the one before may be `_when_whole`
        self._bank.add(self._clock, memory, prediction.pointer, prompted)
        self._clock += 1
