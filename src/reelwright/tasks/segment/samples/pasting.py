"""Makes videos out of single pictures: objects are cut out or drawn, and then moved over a background."""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np

from reelwright.data.loader.augmentation import Augmentation
from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.samples.annotated import AnnotatedFrame
from reelwright.tasks.segment.samples.geometry import Matrix, affine_matrix, centre_and_side

Sprite = Pixels
"""An image (H, W, 4) of RGB and opacity."""

_RECOLOURING = Augmentation(jitter=0.5)
_SPRITE_SIDE = 192
_MAX_PARTS = 6
_BENDING = 0.03
_BENDING_GRID = 5
_INPAINTING_SCALE = 4


def cut_out(pair: AnnotatedFrame, number: int) -> Sprite:
    return np.dstack([pair.picture, (pair.ids == number).view(np.uint8) * np.uint8(255)])


def random_recolour(picture: Pixels, rng: np.random.Generator) -> Pixels:
    picture = np.ascontiguousarray(picture[..., rng.permutation(3)])
    _RECOLOURING.recolour(picture[None], rng)
    return picture


def random_sprite(texture: Pixels, rng: np.random.Generator) -> Sprite:
    """Draws a body with limbs, each filled with a piece of the texture, for shapes that the data does not have."""
    side = _SPRITE_SIDE
    sprite = np.zeros((side, side, 4), np.uint8)
    joints = [np.full(2, side / 2)]
    for part in range(rng.integers(1, _MAX_PARTS + 1)):
        start = joints[rng.integers(len(joints))]
        shape = np.zeros((side, side), np.uint8)
        if part and rng.random() < 0.6:
            path = (start + np.cumsum([[0, 0], *rng.normal(0, 0.16 * side, (2, 2))], 0)).clip(8, side - 8)
            cv2.polylines(shape, [path.astype(np.int32)], False, (1,), int(np.exp(rng.uniform(0.5, 3.2))) + 1)
            joints.append(path[-1])
        else:
            angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(6, 30)))
            waves = 1 + sum(rng.uniform(0, 0.25) * np.sin(n * angles + rng.uniform(0, 7)) for n in (1, 2, 3, 5))
            axes = rng.uniform(0.08, 0.2 if part else 0.35, 2) * side
            outline = (start + waves[:, None] * axes * np.c_[np.cos(angles), np.sin(angles)]).clip(1, side - 2)  # type: ignore[index]
            cv2.fillPoly(shape, [outline.astype(np.int32)], (1,))
            joints += list(0.8 * outline[:: len(outline) // 3] + 0.2 * start)
        if not part or rng.random() < 0.6:
            position = rng.uniform(0, texture.shape[1::-1])
            matrix = affine_matrix(position, joints[0], np.exp(rng.uniform(-0.3, 1.2)), rng.uniform(0, 360))
            fill = np.asarray(cv2.warpAffine(texture, matrix, (side, side), borderMode=cv2.BORDER_REFLECT), np.uint8)
            fill = random_recolour(fill, rng) if rng.random() < 0.8 else fill
        if not part:
            sprite[..., :3] = fill  # or soft edges would be dark
        cv2.copyTo(cv2.cvtColor(fill, cv2.COLOR_RGB2RGBA), shape, sprite)
    return sprite


def animate(still: AnnotatedFrame, count: int, rng: np.random.Generator) -> list[AnnotatedFrame]:
    """Makes `count` frames of one picture, in which each object moves by itself and the camera moves too."""
    height, width = still.ids.shape
    small = max(1, width // _INPAINTING_SCALE), max(1, height // _INPAINTING_SCALE)
    holes = cv2.dilate((still.ids > 0).view(np.uint8), np.ones((5, 5), np.uint8))
    small_holes = (cv2.resize(holes * 255, small, interpolation=cv2.INTER_AREA) > 0).view(np.uint8)
    filled = cv2.inpaint(
        cv2.resize(still.picture, small, interpolation=cv2.INTER_AREA), small_holes, 2, cv2.INPAINT_TELEA
    )
    background = cv2.copyTo(cv2.resize(filled, (width, height)), holes, still.picture.copy())
    centre = np.array([width, height]) / 2
    void = np.minimum(still.ids, 0)
    pairs = []
    for matrix in _random_poses(centre, centre, 1, 0, False, min(height, width), 0.3, count, rng):
        picture = cv2.warpAffine(background, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
        ids = cv2.warpAffine(void, matrix, (width, height), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT)
        pairs.append(AnnotatedFrame(np.asarray(picture, np.uint8), np.asarray(ids, np.int16)))
    for number in rng.permutation(np.unique(still.ids[still.ids > 0])).tolist():
        sprite = cut_out(still, number)
        centre, side = centre_and_side(sprite[..., 3] > 0)
        _draw(sprite, _random_poses(centre, centre, 1, 0, False, side, 1, count, rng), pairs, number, rng)
    return pairs


def paste(sprite: Sprite, pairs: Sequence[AnnotatedFrame], number: int, rng: np.random.Generator) -> None:
    """Draws the sprite in place. It moves through all frames but the first, the reference, where it has another pose.

    With the number 0 it is only an occluder, and the reference may lack it.
    """
    centre, side = centre_and_side(sprite[..., 3] > 0)
    size = np.array(pairs[0].ids.shape[::-1])
    new_side = size.min() * np.exp(rng.uniform(-1.6, -0.35))
    degrees = rng.normal(0, 40)
    mirrored = rng.random() < 0.5
    start = size * rng.uniform(0.15, 0.85, 2)
    poses = _random_poses(centre, start, new_side / side, degrees, mirrored, new_side, 1, len(pairs) - 1, rng)
    _draw(sprite, poses, pairs[1:], number, rng)
    if number or rng.random() < 0.3:
        scale = new_side / side * np.exp(rng.normal(0, 0.25))
        position = size * rng.uniform(0.25, 0.75, 2)
        pose = affine_matrix(centre, position, scale, degrees + rng.normal(0, 25), mirrored ^ (rng.random() < 0.3))
        earlier = sprite.copy()
        # Another side of an object has other colours, so a part of it changes.
        if rng.random() < 0.4:
            part = earlier[:, int(centre[0] + side * rng.uniform(0, 0.3)) :, :3]
            if part.size:
                part[:] = random_recolour(part, rng)
        _draw(earlier, [pose], pairs[:1], number, rng)


def _random_poses(
    centre: Matrix,
    start: Matrix,
    scale: float,
    degrees: float,
    mirrored: bool,
    side: float,
    speed: float,
    count: int,
    rng: np.random.Generator,
) -> Iterator[Matrix]:
    """Yields the poses of a steady motion with some shaking. Slow motion is more common than fast."""
    spread = np.array([0.08 * side, 0.08 * side, 0.03, 4]) * speed * np.exp(rng.normal(-0.3, 0.7))
    steps = rng.normal(0, spread) + rng.normal(0, 0.4 * spread, (count, 4))
    for x, y, growth, turn in np.cumsum(steps, 0) - steps[0]:
        yield affine_matrix(centre, start + np.array([x, y]), scale * np.exp(growth), degrees + turn, mirrored)


def _draw(
    sprite: Sprite, poses: Iterable[Matrix], pairs: Sequence[AnnotatedFrame], number: int, rng: np.random.Generator
) -> None:
    _, side = centre_and_side(sprite[..., 3] > 0)
    grid = (_BENDING_GRID, _BENDING_GRID, 2)
    bend = rng.normal(0, _BENDING * side, grid)
    if len(pairs) != 1:
        bend[:] = 0  # a video starts with the sprite as it is
    softness = rng.uniform(0.5, 1.3)
    pixels = np.indices(sprite.shape[1::-1], np.float32).T
    for pose, (picture, ids) in zip(poses, pairs, strict=True):
        shift = cv2.resize(bend.astype(np.float32), sprite.shape[1::-1], interpolation=cv2.INTER_CUBIC)
        layer = cv2.warpAffine(cv2.remap(sprite, pixels + shift, None, cv2.INTER_LINEAR), pose, ids.shape[::-1])  # type: ignore[call-overload]
        bend += rng.normal(0, _BENDING * side * rng.random(), grid)
        opacity = cv2.GaussianBlur(layer[..., 3].astype(np.float32) / 255, (0, 0), softness)
        picture[:] = cv2.blendLinear(cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB), picture, opacity, 1 - opacity)
        ids[layer[..., 3] > 127] = number
