"""The half of movinet_tensorflow.py that runs where tf-models-official is installed, and reelwright need not be."""

import json
import os
import sys
from pathlib import Path

os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}
sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

import seeded
import tensorflow as tf
from official.projects.movinet.modeling import movinet, movinet_model

STREAM = {"causal": True, "conv_type": "2plus1d", "se_type": "2plus3d"}
STREAM |= {"activation": "hard_swish", "gating_activation": "hard_sigmoid"}


def build(name, classes, **changes):
    size, form = name.split("_")
    options = STREAM | {"use_positional_encoding": size >= "a3"} if form == "stream" else {}
    backbone = movinet.Movinet(model_id=size, **options | changes)
    return movinet_model.MovinetClassifier(backbone, classes, output_states=changes.get("use_external_states", False))


def randomise_and_save(name, folder, **changes):
    """Every variable is set through a checkpoint, and TensorFlow then saves the model as it always does."""
    checkpoint = tf.train.Checkpoint(model=(model := build(name, seeded.CLASSES, **changes)))
    reader = tf.train.load_checkpoint(prefix := checkpoint.write(str(folder / "draft" / "ckpt")))
    shapes = reader.get_variable_to_shape_map()
    floats = [key for key, dtype in reader.get_variable_to_dtype_map().items() if dtype == tf.float32]
    assert len(floats) == len(model.variables)
    values = [seeded.variable(key, shapes[key]) if key in floats else reader.get_tensor(key) for key in shapes]
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=list(shapes), shape_and_slices=[""] * len(shapes), tensors=values)
    checkpoint.read(prefix).assert_consumed()
    checkpoint.save(str(folder / "ckpt"))
    (folder / "logits.json").write_text(json.dumps(model(seeded.clips()).numpy().tolist()))


if __name__ == "__main__":
    scratch = Path(sys.argv[1])
    for name in seeded.MOVINETS:
        randomise_and_save(name, scratch / name)
    randomise_and_save("a0_stream", scratch / "a0_stream_3d", conv_type="3d_2plus1d")
