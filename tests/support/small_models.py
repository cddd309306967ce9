"""Tiny networks that train in a moment."""

import string

import torch
from torch import nn

QUICK = {"frames": 4, "size": 24, "precision": "fp32"}


class Tiny(nn.Module):
    """A user's module. Its dropout and BatchNorm make an inexact resume show."""

    def __init__(self, classes=4):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.body = nn.Sequential(nn.Conv3d(3, 16, (2, 3, 3)), nn.BatchNorm3d(16), nn.ReLU(), nn.Conv3d(16, 32, 3))
            self.head = nn.Sequential(nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, classes))

    def forward(self, clips):
        return self.head(self.body(clips.transpose(1, 2)).amax((2, 3, 4)))


def same_weights(one, other):
    one, other = one.state_dict(), other.state_dict()
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def tiny_transformer(kind, folder, classes=("a", "b", "c"), **processor):
    """A folder as transformers saves it."""
    import transformers

    shape = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "id2label": dict(enumerate(classes))}
    if kind == "vjepa2":
        shape |= {"crop_size": 32, "frames_per_clip": 6, "patch_size": 8, "num_pooler_layers": 1}
        shape |= {"pred_hidden_size": 24, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 2}
    else:
        shape |= {"image_size": 32, "num_frames": 6, "intermediate_size": 96}
        shape |= {"tubelet_size": [2, 8, 8]} if kind == "vivit" else {"patch_size": 8}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **shape)
    transformers.AutoModelForVideoClassification.from_config(config).save_pretrained(folder)
    sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    maker = transformers.VivitImageProcessor if kind == "vivit" else transformers.VideoMAEImageProcessor
    (transformers.VJEPA2VideoProcessor if kind == "vjepa2" else maker)(**sizes, **processor).save_pretrained(folder)
    return folder


def tiny_xclip(folder):
    """A folder as transformers saves it. Each letter is a token, and a phrase may have 30."""
    import transformers

    pieces = [letter + end for letter in string.ascii_lowercase + ",=" for end in ("", "</w>")]
    vocabulary = {piece: number for number, piece in enumerate([*pieces, "<|startoftext|>", "<|endoftext|>"])}
    tower = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"vocab_size": len(vocabulary), "max_position_embeddings": 32}
    text |= {"bos_token_id": len(pieces), "eos_token_id": len(pieces) + 1}
    vision = {"image_size": 32, "patch_size": 8, "num_frames": 4}
    vision |= {"mit_hidden_size": 16, "mit_intermediate_size": 32, "mit_num_attention_heads": 2}
    config = transformers.XCLIPConfig(text_config=tower | text, vision_config=tower | vision, projection_dim=16)
    torch.manual_seed(0)
    transformers.XCLIPModel(config).save_pretrained(folder)
    sizes = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
    images = transformers.VideoMAEImageProcessor(**sizes, image_mean=[0.2, 0.4, 0.7], image_std=[0.3, 0.1, 0.2])
    transformers.XCLIPProcessor(images, transformers.CLIPTokenizer(vocab=vocabulary, merges=[])).save_pretrained(folder)
    return folder


class Extrapolator(nn.Module):
    """One next frame, as a weighted sum of the past ones."""

    def __init__(self, weights):
        super().__init__()
        self.weights = nn.Parameter(torch.tensor(weights, dtype=torch.float32))

    def forward(self, past):
        return (past * self.weights[:, None, None, None]).sum(1, keepdim=True)
