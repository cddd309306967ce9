"""What transformers' own processor and model answer, on frames that PyAV decodes. Only their numbers are ours."""

import av
import torch

import reelwright as rw


def sampled_frames(model, video):
    """The frames of the one clip that `clips=1` takes."""
    sampling = model.spec.sampling
    with rw.open_video(video) as opened:
        numbers = sampling.at(sampling.middle(opened.timestamps), opened.timestamps).tolist()
    with av.open(str(video)) as file:
        decoded = enumerate(file.decode(video=0))
        frames = {number: frame.to_ndarray(format="rgb24") for number, frame in decoded if number in numbers}
    return [frames[number] for number in numbers]


@torch.no_grad()
def xclip_output(source, frames, phrases):
    from transformers import XCLIPModel, XCLIPProcessor

    inputs = XCLIPProcessor.from_pretrained(source)(text=phrases, videos=frames, padding=True, return_tensors="pt")
    return XCLIPModel.from_pretrained(source)(**inputs)


def xclip_probabilities(source, frames, phrases):
    return xclip_output(source, frames, phrases).logits_per_video[0].double().softmax(0).numpy()


@torch.no_grad()
def classifier_probabilities(source, frames):
    import transformers

    network = transformers.AutoModelForVideoClassification.from_pretrained(source)
    kind = transformers.AutoVideoProcessor if network.config.model_type == "vjepa2" else transformers.AutoImageProcessor
    return network(**kind.from_pretrained(source)(frames, return_tensors="pt")).logits[0].double().softmax(0).numpy()
