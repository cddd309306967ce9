"""An independent definition of VMZ's networks, to write and to check files of their weights."""

import numpy as np
import torch
from torch.nn import functional


class Caffe2:
    """VMZ's networks as functions of blobs by their Caffe2 names, written from its definition. It invents each blob."""

    def __init__(self, kind):
        self.kind, self.blobs, self.random = kind, {}, np.random.default_rng(0)

    def blob(self, name, *shape):
        spread = (3 / np.prod(shape[1:])) ** 0.5
        low, high = (0.5, 1) if name.endswith(("_s", "_riv")) else (-spread, spread) if len(shape) > 1 else (-0.2, 0.2)
        self.blobs[name] = self.random.uniform(low, high, shape).astype(np.float32)
        return torch.from_numpy(self.blobs[name])

    def unit(self, x, conv, norm, outputs, kernel, stride=1, groups=1):
        weights = self.blob(f"{conv}_w", outputs, x.shape[1] // groups, *kernel)
        x = functional.conv3d(x, weights, None, stride, [side // 2 for side in kernel], groups=groups)
        return functional.batch_norm(
            x, *(self.blob(f"{norm}_{leaf}", outputs) for leaf in ("rm", "riv", "s", "b")), eps=1e-3
        )

    def conv(self, x, i, j, outputs, stride, middle=""):
        conv, norm = f"comp_{i}_conv_{j}", f"comp_{i}_spatbn_{j}"
        if self.kind == "r2plus1d":
            width = int(27 * x.shape[1] * outputs / (9 * x.shape[1] + 3 * outputs))
            x = self.unit(x, f"{conv}_middle", f"{norm}_middle", width, (1, 3, 3), (1, stride, stride)).relu()
            return self.unit(x, conv, norm, outputs, (3, 1, 1), (stride, 1, 1))
        if self.kind == "ip-csn" and middle:
            x = self.unit(x, f"{conv}_middle", f"{norm}_middle", outputs, (1, 1, 1))
        return self.unit(x, conv, norm, outputs, (3, 3, 3) if middle else (1, 1, 1), stride, outputs if middle else 1)

    def __call__(self, clips, blocks):
        x = (
            (clips.movedim(2, -1) * 255 - torch.tensor([110.201, 100.64, 95.9966]))
            / torch.tensor([58.1489, 56.4701, 55.3324])
        ).movedim(-1, 1)
        if self.kind == "r2plus1d":
            x = self.unit(x, "conv1_middle", "conv1_middle_spatbn_relu", 45, (1, 7, 7), (1, 2, 2)).relu()
            x = self.unit(x, "conv1", "conv1_spatbn_relu", 64, (3, 1, 1)).relu()
        else:
            x = self.unit(x, "conv1", "conv1_spatbn_relu", 64, (3, 7, 7), (1, 2, 2)).relu()
            x = functional.max_pool3d(x, (1, 3, 3), (1, 2, 2), (0, 1, 1))
        widths = [
            (64 * 2**stage, 1 + (stage > 0 and place == 0)) for stage in range(4) for place in range(blocks[stage])
        ]
        for i, (width, stride) in enumerate(widths):
            if self.kind == "r2plus1d":
                y = self.conv(self.conv(x, i, 1, width, stride).relu(), i, 2, width, 1)
            else:
                j = 3 if self.kind == "ir-csn" else 2
                y = self.conv(self.conv(x, i, 1, width, 1).relu(), i, j, width, stride, "depthwise").relu()
                y = self.conv(y, i, j + 1, width * (4 if sum(blocks) > 8 else 1), 1)
            if y.shape[1] != x.shape[1] or stride > 1:
                x = self.unit(
                    x, f"shortcut_projection_{i}", f"shortcut_projection_{i}_spatbn", y.shape[1], (1, 1, 1), stride
                )
            x = (x + y).relu()
        return functional.linear(
            x.mean((2, 3, 4)), self.blob("last_out_L7_w", 7, x.shape[1]), self.blob("last_out_L7_b", 7)
        )
