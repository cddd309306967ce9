"""The half of movinet.py that runs in TensorFlow's environment, where reelwright is not installed.

python movinet_tflite.py convert MODEL.tflite
python movinet_tflite.py serve MODEL.tflite
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

SIDE = 172
CLASSES = 600


def step_seconds(step, state, frames=50):
    """Return the median time of a function that takes a stream's state and returns the next."""
    times = []
    for _ in range(frames):
        started = time.perf_counter()
        state = step(state)
        times.append(time.perf_counter() - started)
    return statistics.median(times[10:])


def convert(target):
    """Convert the Model Garden's A0 stream, with random weights and its states as inputs and outputs."""
    sys.path.append(str(Path(__file__).parents[1]))
    import tensorflow as tf
    from movinet_tensorflow_side import build

    shape = [1, 1, SIDE, SIDE, 3]
    model = build("a0_stream", CLASSES, use_external_states=True, input_specs=tf.keras.layers.InputSpec(shape=shape))
    for variable in model.variables:
        if not variable.numpy().any():  # or the converter could drop what is multiplied by 0
            variable.assign_add(tf.fill(variable.shape, 0.1))
    specs = {
        name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in model.initial_state_specs(shape).items()
    }

    @tf.function
    def step(inputs):
        logits, states = model(inputs)
        return {**states, "logits": logits}

    function = step.get_concrete_function(specs | {"image": tf.TensorSpec(shape, name="image")})
    target.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert())


def serve(model):
    """Print the time of a step on one core, for each line that is read."""
    from ai_edge_litert.interpreter import Interpreter

    lite = Interpreter(str(model), num_threads=1)
    lite.allocate_tensors()
    # Both sides are numbered in the order of their keys: the image or the logits, and then the states.
    inputs = sorted(lite.get_input_details(), key=lambda part: part["name"])
    outputs = sorted(lite.get_output_details(), key=lambda part: int(part["name"].partition("_")[2] or 0))
    zeros = [np.zeros(part["shape"], part["dtype"]) for part in inputs[1:]]
    image = np.random.default_rng(0).random((1, 1, SIDE, SIDE, 3), np.float32)

    def step(state):
        for part, value in zip(inputs, [image, *state], strict=True):
            lite.set_tensor(part["index"], value)
        lite.invoke()
        return [lite.get_tensor(part["index"]) for part in outputs][1:]

    for _ in sys.stdin:
        print(step_seconds(step, zeros), flush=True)


if __name__ == "__main__":
    {"convert": convert, "serve": serve}[sys.argv[1]](Path(sys.argv[2]))
