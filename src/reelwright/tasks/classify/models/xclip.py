"""X-CLIP, which scores a video against phrases, on transformers' implementation.

Ni et al., "Expanding Language-Image Pretrained Models for General Video Recognition", ECCV 2022.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.encoders.layers import LinearHead, Normalise
from reelwright.encoders.stages import Stage, infer_stages
from reelwright.encoders.transformers_library import (
    PublishedNames,
    explain_load_errors,
    import_transformers,
    refuse_partial_load,
)
from reelwright.encoders.weights.stored import StoredWeights
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.tasks.classify.models.base import Classifier, ZeroShotClassifier

Colours = tuple[Sequence[float], Sequence[float]]
"""The mean and the standard deviation of each channel."""

_VIDEO_TOWER = ("vision_model", "visual_projection", "mit")
_PHRASES_PER_BATCH = 64
_CHARACTERS_SHOWN = 40


class XClipVideo(Classifier):
    """The video tower with a linear head, for training."""

    def __init__(self, config: Any, colours: Colours, classes: int) -> None:
        super().__init__()
        self.normalise = Normalise(*colours)
        self.backbone = import_transformers().XCLIPModel(config).float()
        for part in {name.partition(".")[0] for name in self.backbone.state_dict()} - set(_VIDEO_TOWER):
            delattr(self.backbone, part)
        self.head = LinearHead(config.projection_dim, classes, dropout=0.0)
        self._names = PublishedNames(self.backbone)
        self._names.use_in_state_dict(self, "backbone")

    def stages(self) -> list[Stage]:
        return infer_stages(self.backbone)

    def remap_key(self, name: str) -> list[str]:
        return [f"backbone.{self._names.published(name.removeprefix('backbone.'))}"]

    def forward_features(self, clips: Tensor) -> Tensor:
        return _encode_video(self.backbone, self.normalise(clips)).pooler_output


class XClip(ZeroShotClassifier):
    """Both towers. Its features are the video's embedding, and its logits are for the phrases that it was given."""

    text_embeddings: Tensor

    def __init__(self, backbone: Any, tokenizer: Any, normalise: Normalise, text_embeddings: Tensor) -> None:
        super().__init__()
        self.normalise = normalise
        self.backbone = backbone
        self._tokenizer = tokenizer
        self.register_buffer("text_embeddings", text_embeddings, persistent=False)

    @torch.no_grad()
    def with_phrases(self, phrases: Sequence[str]) -> "XClip":
        limit = self.backbone.config.text_config.max_position_embeddings
        for phrase in phrases:
            if phrase.encode(errors="replace").decode() != phrase:
                raise UsageError(f"The phrase {phrase!r} has bytes that are not UTF-8. Type it again in --classes.")
            if (count := len(self._tokenizer(phrase, verbose=False).input_ids)) > limit:
                raise UsageError(
                    f"The phrase {phrase[:_CHARACTERS_SHOWN] + '...'!r} has {count:,} tokens, and the model reads at "
                    f"most {limit}. Shorten it in --classes."
                )
        embeddings = []
        for start in range(0, len(phrases), _PHRASES_PER_BATCH):
            tokens = self._tokenizer(phrases[start : start + _PHRASES_PER_BATCH], padding=True, return_tensors="pt")
            embeddings.append(self.backbone.get_text_features(**tokens.to(self.backbone.device)).pooler_output)
        return XClip(self.backbone, self._tokenizer, self.normalise, torch.cat(embeddings)).eval()

    def forward_features(self, clips: Tensor) -> Tensor:
        return _encode_video(self.backbone, self.normalise(clips)).pooler_output

    def forward_last_step(self, *inputs: Tensor) -> Tensor:
        return self(*inputs)

    def forward(self, *inputs: Tensor) -> Tensor:
        """Scores as `XCLIPModel` does, which would run the text tower again for each batch of clips."""
        (clips,) = inputs
        backbone = self.backbone
        video = _encode_video(backbone, self.normalise(clips))
        # The cosines are multiplied by about 100, which would magnify the rounding of half precision.
        with torch.autocast(clips.device.type, enabled=False):
            patches = backbone.prompts_visual_layernorm(video.last_hidden_state[:, 1:].float())
            patches = patches.unflatten(0, (-1, clips.shape[1])).mean(1) @ backbone.prompts_visual_projection
            texts = self.text_embeddings.expand(clips.shape[0], -1, -1)
            texts = functional.normalize(texts + backbone.prompts_generator(texts, patches), dim=-1)
            videos = functional.normalize(video.pooler_output.float(), dim=-1)
            return backbone.logit_scale.exp() * (texts * videos[:, None]).sum(-1)


def _encode_video(backbone: Any, clips: Tensor) -> Any:
    # Its layers regroup the batch by their own number of frames, and so would mix clips of any other length.
    if clips.shape[1] != (frames := backbone.config.vision_config.num_frames):
        raise ValueError(f"X-CLIP takes clips of {frames} frames, and these have {clips.shape[1]}.")
    return backbone.get_video_features(clips)


def load_zero_shot(source: str, colours: Colours) -> XClip:
    backbone = _load_backbone(source)
    with explain_load_errors(source):
        tokenizer = import_transformers().AutoTokenizer.from_pretrained(source)
    # Without its files, transformers makes a tokenizer to which all words are the same.
    if len(tokenizer) != (expected := backbone.config.text_config.vocab_size):
        raise ReelwrightError(
            f"{source}: its tokenizer has {len(tokenizer):,} tokens, and its model {expected:,}. "
            "Save the model's own processor beside it, or fetch both again."
        )
    return XClip(backbone, tokenizer, Normalise(*colours), torch.empty(0, backbone.config.projection_dim))


def load_video_tower(source: str) -> StoredWeights:
    tensors = _load_backbone(source).state_dict()
    return StoredWeights(source, {name: tensors[name] for name in tensors if name.partition(".")[0] in _VIDEO_TOWER})


def _load_backbone(source: str) -> Any:
    loader = import_transformers().XCLIPModel
    with explain_load_errors(source):
        backbone, report = loader.from_pretrained(source, dtype=torch.float32, output_loading_info=True)
    refuse_partial_load(source, report["missing_keys"], report["unexpected_keys"])
    return backbone
