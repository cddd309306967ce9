"""The half of movinet_tensorflow.py that runs where tf-models-official is installed, and reelwright need not be."""

import json
import os
import statistics
import sys
import time
from pathlib import Path

os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}
sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

import numpy as np
import seeded
import tensorflow as tf
from official.projects.movinet.modeling import movinet, movinet_model
from official.projects.movinet.tools import export_saved_model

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


def milliseconds(step, state, frames=200):
    times = []
    for _ in range(frames):
        started = time.perf_counter()
        state = step(state)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[20:])


def serve_timings(folder):
    """A0 stream at 172 pixels on one core, by the Model Garden's own export. Times both forms for each line read."""
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    shape, image = [1, 1, 172, 172, 3], np.random.rand(1, 1, 172, 172, 3).astype(np.float32)
    specs = tf.keras.layers.InputSpec(shape=shape)
    model = build("a0_stream", 600, use_external_states=True, input_specs=specs)
    export_saved_model.export_saved_model(model, shape, str(folder), causal=True, bundle_input_init_states_fn=False)
    lite = tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()
    runner = tf.lite.Interpreter(model_content=lite, num_threads=1).get_signature_runner()
    zeros = {name: np.zeros(part["shape"], part["dtype"]) for name, part in runner.get_input_details().items()}
    graph = tf.function(model)

    def lite_step(state):
        outputs = runner(**state | {"image": image})
        return {name: value for name, value in outputs.items() if name != "logits"}

    for _ in sys.stdin:
        found = {"TensorFlow Lite": milliseconds(lite_step, zeros)}
        found["TensorFlow graph"] = milliseconds(lambda s: graph(s | {"image": image})[1], model.init_states(shape))
        print("timings", json.dumps(found), flush=True)


if __name__ == "__main__":
    scratch = Path(sys.argv[2])
    if sys.argv[1] == "speed":
        serve_timings(scratch / "saved_model")
    else:
        for name in seeded.MOVINETS:
            randomise_and_save(name, scratch / name)
        randomise_and_save("a0_stream", scratch / "a0_stream_3d", conv_type="3d_2plus1d")
