"""The keywords of the public functions, for type checkers and editors.

`python -m reelwright.api.write_keywords` writes this file from the tasks' configs. Do not edit it.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class DataKeywords(TypedDict, total=False):
    task: str | None
    root: str | PathLike[str] | None
    limit: int | None
    skip_bad: bool
    region: str | int | Sequence[int] | Literal["none"] | None
    deinterlace: bool | None
    source_fps: float | None
    background: str | None
    columns: str | Sequence[str] | Mapping[str, str] | None
    label_separator: str | None
    encoding: str | None
    official_split: int | None
    keys: str | Mapping[str, Any] | None
    shape: str | int | Sequence[int] | None
    axes: str | None
    value_range: str | float | Sequence[float] | None
    missing: str | float | Sequence[float] | None
    variable: str | Sequence[str] | None
    labels: Any
    masks: str | PathLike[str] | None
    mask_255: Literal["object", "void"] | None
    davis_year: int | None
    davis_resolution: str | None


class CheckKeywords(DataKeywords, total=False):
    context: int | None
    horizon: int | None
    stride: int | None
    fps: float | None
    size: str | int | Sequence[int] | None


class ShowKeywords(DataKeywords, total=False):
    overwrite: bool
    seed: int
    frames: int | None
    stride: int | None
    fps: float | None
    segments: bool | None
    loop: bool | None
    size: str | int | Sequence[int] | None
    clips: int | None
    overlap: int | None
    offset: Literal["video", "clip"] | None
    crops: int | None
    crop_share: float | None
    pool: Literal["mean", "max", "last"] | None
    flip: bool | None
    jitter: float | None
    speed: str | float | Sequence[float] | None
    reverse: Literal["clips", "classes"] | Literal["clips"] | None
    min_crop: float | None
    context: int | None
    horizon: int | None
    grey: bool | None
    crop: str | int | Sequence[int] | Literal[0] | None
    motion: float | None
    turn: bool | None
    scale: str | float | Sequence[float] | None
    reference: str | Sequence[str] | None
    damage: Literal["none", "moved", "mixed"] | None
    synthetic: float | None
    paste: float | None


class TrainKeywords(DataKeywords, total=False):
    pretrained: bool
    weights: str | PathLike[str] | None
    mix: str | float | Sequence[float] | None
    folds: int | None
    minutes: float | None
    epochs: int | None
    steps: int | None
    early_stop: int | None
    seed: int
    overwrite: bool
    checkpoint_steps: int | None
    keep_checkpoints: int
    tensorboard: bool
    batch_size: int | None
    accumulate: int
    optimizer: Literal["adamw", "sgd", "rmsprop", "muon"] | None
    momentum: float
    nesterov: bool
    epsilon: float | None
    lr: float | None
    weight_decay: float | None
    schedule: Literal["cosine", "step", "polynomial", "exponential", "plateau", "constant"]
    decay: float | None
    decay_every: float | None
    warmup: float
    slow_start: float | None
    bias_gradient: float
    clip_grad: float
    clip_each: bool
    average: float | None
    freeze_norm: bool | None
    device: Literal["auto", "cpu", "cuda", "mps"]
    devices: int | None
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    workers: int | None
    frames: int | None
    stride: int | None
    fps: float | None
    segments: bool | None
    loop: bool | None
    size: str | int | Sequence[int] | None
    clips: int | None
    overlap: int | None
    offset: Literal["video", "clip"] | None
    crops: int | None
    crop_share: float | None
    pool: Literal["mean", "max", "last"] | None
    flip: bool | None
    jitter: float | None
    speed: str | float | Sequence[float] | None
    reverse: Literal["clips", "classes"] | Literal["clips"] | None
    min_crop: float | None
    encoders: str | Sequence[str] | None
    ray: str | None
    multi_label: bool
    label_smoothing: float
    balance: bool
    head_lr: float | None
    dropout: float | None
    drop_path: float | None
    freeze_backbone: bool | None
    freeze_stages: int | None
    unroll: int | None
    sampled_pack: bool | None
    tolerance: float
    step: float | None
    causal: bool
    delay: float | None
    context: int | None
    horizon: int | None
    grey: bool | None
    crop: str | int | Sequence[int] | Literal[0] | None
    motion: float | None
    turn: bool | None
    windows: Literal["random", "all"] | None
    scheduled_sampling: float | None
    members: int | None
    quantiles: str | float | Sequence[float] | None
    thresholds: str | float | Sequence[float] | None
    fss_scales: str | int | Sequence[int] | None
    scale: str | float | Sequence[float] | None
    reference: str | Sequence[str] | None
    damage: Literal["none", "moved", "mixed"] | None
    synthetic: float | None
    paste: float | None
    hard_pixels: float
    hard_pixels_after: float
    upsample_logits: bool
    backbone: str | None
    neighbours: int | None
    window: int | None
    without: str | Sequence[str] | None
    reset_head: bool
    output_stride: int | None
    atrous_rates: str | int | Sequence[int] | None


class PredictKeywords(DataKeywords, total=False):
    overwrite: bool
    devices: int | None
    ray: str | None
    timeline: bool
    threshold: float
    smoothing: float
    every: float | None
    scores: str | PathLike[str] | None
    draw: str | PathLike[str] | None
    duration: float | None
    frames: int | None
    stride: int | None
    fps: float | None
    segments: bool | None
    loop: bool | None
    size: str | int | Sequence[int] | None
    clips: int | None
    overlap: int | None
    offset: Literal["video", "clip"] | None
    crops: int | None
    crop_share: float | None
    pool: Literal["mean", "max", "last"] | None
    classes: str | Sequence[str] | Mapping[str, str] | None
    formats: str | Sequence[str] | None
    bins: float | None
    cut: str | PathLike[str] | None
    context: int | None
    horizon: int | None
    members: int | None
    quantiles: str | float | Sequence[float] | None
    format: str | None
    finetune_steps: int
    mask: Any
    box: Any
    click: Any
    start: float | None
    end: float | None
    backwards: bool
    split: str | None
    overlay: bool
    coco: bool
    cutout: bool


class EvalKeywords(DataKeywords, total=False):
    overwrite: bool
    split: str | None
    devices: int | None
    frames: int | None
    stride: int | None
    fps: float | None
    segments: bool | None
    loop: bool | None
    size: str | int | Sequence[int] | None
    clips: int | None
    overlap: int | None
    offset: Literal["video", "clip"] | None
    crops: int | None
    crop_share: float | None
    pool: Literal["mean", "max", "last"] | None
    classes: str | Sequence[str] | Mapping[str, str] | None
    method: Literal["head", "svm"]
    layer: str | None
    tolerance: float
    threshold: float | None
    context: int | None
    horizon: int | None
    members: int | None
    quantiles: str | float | Sequence[float] | None
    thresholds: str | float | Sequence[float] | None
    fss_scales: str | int | Sequence[int] | None
    windows: Literal["random", "all"] | None
    finetune_steps: int


class FeaturesKeywords(DataKeywords, total=False):
    overwrite: bool
    devices: int | None
    ray: str | None
    frames: int | None
    stride: int | None
    fps: float | None
    segments: bool | None
    loop: bool | None
    size: str | int | Sequence[int] | None
    clips: int | None
    overlap: int | None
    offset: Literal["video", "clip"] | None
    crops: int | None
    crop_share: float | None
    pool: Literal["mean", "max", "last"] | None
    layer: str | None
    per: Literal["video", "clip", "frame"]
    split: str | None


class ExportKeywords(TypedDict, total=False):
    task: str | None
    overwrite: bool
    stateful: bool
    classes: str | Sequence[str] | Mapping[str, str] | None
    forget: bool | None
    size: str | int | Sequence[int] | None
    horizon: int | None
