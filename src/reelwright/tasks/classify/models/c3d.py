"""C3D (Tran et al., 2015), laid out as M-PACT has it: BGR from 0 to 255, and channels last before the dense layers."""

from torch import Tensor, nn
from torch.nn import functional

from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.layers import LinearHead, Normalise, as_volumes, init_kaiming_normal
from reelwright.encoders.pooling import adaptive_avg_pool2d
from reelwright.encoders.stages import Stage, group_stages
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry

_CONVS = {"1": 64, "2": 128, "3a": 256, "3b": 256, "4a": 512, "4b": 512, "5a": 512, "5b": 512}
_GRID = 4
_DENSE = 4096
_MEAN_BGR = (90.0, 98.0, 102.0)  # a colour in place of the original's mean clip


class C3D(Classifier):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.normalise = Normalise([value / 255 for value in _MEAN_BGR], [1 / 255] * 3)
        self.convs = nn.ModuleDict()
        in_chs = 3
        for name, out_chs in _CONVS.items():
            self.convs[f"conv{name}"] = nn.Conv3d(in_chs, out_chs, 3, padding=1)
            in_chs = out_chs
        self.fc6 = nn.Linear(in_chs * _GRID**2, _DENSE)
        self.fc7 = nn.Linear(_DENSE, _DENSE)
        self.dropout = nn.Dropout(0.5)
        init_kaiming_normal(self, nn.Conv3d | nn.Linear)
        self.get_parameter("convs.conv1.weight").data /= 128  # no norm follows that would shrink the large inputs
        self.head = LinearHead(_DENSE, classes, dropout=0.5)

    def stages(self) -> list[Stage]:
        groups = [[conv for name, conv in self.convs.items() if str(stage) in name] for stage in range(1, 6)]
        return group_stages(*groups, self.fc6, self.fc7)

    def forward_features(self, clips: Tensor) -> Tensor:
        volumes = as_volumes(self.normalise(clips.flip(2)))
        for name, conv in self.convs.items():
            volumes = conv(volumes).relu_()
            if not name.endswith("a"):
                window = [min(side, 2) for side in volumes.shape[2:]]
                if name == "conv1":
                    window[0] = 1
                volumes = functional.max_pool3d(volumes, window, ceil_mode=True)
        # At 16 frames of 112 pixels these two change nothing.
        grid = adaptive_avg_pool2d(volumes.mean(2), (_GRID, _GRID))
        return self.fc7(self.dropout(self.fc6(grid.movedim(1, -1).flatten(1)).relu())).relu()


_DEFAULTS = Defaults(clip=ClipShape(side=112), lr=1e-4, finetune_lr=2e-5, head_lr_scale=25, frozen_stages=4)
MODELS = {"c3d": Entry(family="c3d", build=C3D, defaults=_DEFAULTS, classes=487)}
