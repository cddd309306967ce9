"""A SAM 2 with random weights, small enough to take a frame in milliseconds."""

import torch

from reelwright.tasks.segment.models.sam2 import Sam2
from reelwright.tasks.segment.models.track import Track


def small_architecture(side=64):
    """It has windows that need padding, and a block that sees the whole frame."""
    trunk = {
        "model_type": "sam2_hiera_det_model",
        "hidden_size": 8,
        "embed_dim_per_stage": [8, 16, 24, 32],
        "num_attention_heads_per_stage": [1, 2, 2, 2],
        "blocks_per_stage": [1, 1, 3, 1],
        "global_attention_blocks": [4],
        "window_size_per_stage": [8, 4, 6, 3],
    }
    vision = {
        "backbone_config": trunk,
        "backbone_channel_list": [32, 24, 16, 8],
        "backbone_feature_sizes": [[side // stride] * 2 for stride in (4, 8, 16)],
        "fpn_hidden_size": 128,
    }
    config = {
        "image_size": side,
        "vision_config": vision,
        "prompt_encoder_config": {"hidden_size": 128, "image_size": side},
        "mask_decoder_config": {"hidden_size": 128, "mlp_dim": 32, "num_attention_heads": 2, "iou_head_hidden_dim": 16},
        "memory_attention_hidden_size": 128,
        "memory_attention_num_layers": 2,
        "memory_attention_feed_forward_hidden_size": 32,
        "memory_attention_rope_feat_sizes": [side // 16] * 2,
        "memory_encoder_hidden_size": 128,
        "mask_downsampler_embed_dim": 128,
        "memory_fuser_embed_dim": 128,
        "memory_fuser_intermediate_dim": 32,
        "memory_fuser_num_layers": 1,
    }
    return {"config": config}


def small_sam2(side=64, exact=False, presence=3.0, kind=Sam2):
    """The same each time. `presence` is near the logit that it gives to an object's being visible."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = kind(small_architecture(side), exact)
        # As transformers starts them, many weights are zero and the rest too small for the memory to change a mask.
        for name, weight in model.named_parameters():
            if name.endswith("weight") and weight.ndim > 1:
                weight.normal_(std=weight[0].numel() ** -0.5)
            elif name.endswith("bias"):
                weight.normal_(std=0.05)
            elif not name.endswith("weight"):
                weight.normal_(std=0.5)
        model.network.mask_decoder.pred_obj_score_head.proj_out.bias.fill_(presence)
    return model.eval()


def small_track():
    return small_sam2(presence=8.0, kind=Track)
