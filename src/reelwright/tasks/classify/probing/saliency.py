"""Shows where a probe found the evidence for its answer, by Grad-CAM (Selvaraju et al., 2017) on its patches."""

import torch
from torch import Tensor

from reelwright.encoders.features.clip import ClipAnalysis, PatchFeatures
from reelwright.encoders.features.subject import Track, crop
from reelwright.encoders.motion import box_blur, pixel_centres
from reelwright.tasks.classify.models.probe import Probe

_FRAMES_SHOWN = 5
_MAP_SIDE = 64
_SHOWN_SIDE = 208
_GLOW = (1.0, 0.25, 0.0)


def evidence_maps(network: Probe, frames: Tensor, label: int) -> tuple[Tensor, list[int]] | None:
    """Return maps (shown, S, S) from 0 to 1 for a float clip (T, 3, H, W), and the frames that they are of.

    A probe on the flow alone has no patches, and gives None.
    """
    clip = ClipAnalysis(frames[None], watch=True)
    with torch.enable_grad():  # type: ignore[no-untyped-call]
        logits = network.head(network.pool(network.encoders(clip)))[0]
        if not clip.watched:
            return None
        gradients = torch.autograd.grad(logits[label] - logits.mean(), [seen.patches for seen in clip.watched])
    shown = clip.spread(_FRAMES_SHOWN)
    maps = torch.stack([_in_frames(*pair, shown) for pair in zip(clip.watched, gradients, strict=True)]).sum(0)
    maps = box_blur(maps.clamp(min=0), 3)
    return maps / maps.max().clamp(min=1e-12), [min(frame, len(frames) - 1) for frame in shown]


def _in_frames(seen: PatchFeatures, gradient: Tensor, shown: list[int]) -> Tensor:
    """Return the evidence from one backbone's patches, laid over the whole of the nearest frame that it saw."""
    patches = seen.patches.detach()[0]
    evidence = (gradient[0] * (patches - patches.mean((0, 1, 2)))).sum(3)
    nearest = [min(range(len(seen.frames)), key=lambda step: abs(seen.frames[step] - frame)) for frame in shown]
    centre, half_size = seen.track.at(nearest)
    # The frame, as a window in the window.
    whole = Track(-centre / half_size, 1 / half_size)
    maps = crop(evidence[None, nearest, None], whole, _MAP_SIDE)[0, :, 0]
    axis = pixel_centres(_MAP_SIDE, maps)
    rows, columns = ((axis - centre[0, :, [k]]).abs() <= half_size[0, :, [k]] for k in range(2))
    return maps * rows[:, :, None] * columns[:, None, :] * evidence.numel()


def draw_evidence(frames: Tensor, maps: Tensor, shape: tuple[int, int]) -> Tensor:
    """Return the frames side by side as uint8 (H, W, 3), in the video's shape, and glowing where the maps are high."""
    size = [max(2, round(side * _SHOWN_SIDE / max(shape))) for side in shape]
    pictures, glow = (torch.nn.functional.interpolate(one, size, mode="bilinear") for one in (frames, maps[:, None]))
    dimmed = 0.4 * pictures + 0.4 * pictures.mean(1, keepdim=True)
    blended = torch.lerp(dimmed, frames.new_tensor(_GLOW)[:, None, None], 0.65 * glow)
    return (torch.cat(list(blended), 2).permute(1, 2, 0) * 255).round().to(torch.uint8)
