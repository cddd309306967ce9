"""Turns a module into ONNX, and opens the result for a check."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from reelwright.data.packs.input_files import InputFiles
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.extras import extra
from reelwright.io.files import PathLike
from reelwright.io.outputs import OutputFile, Outputs
from reelwright.runtime.run_folder import RunFolder

CHECKED_BATCHES = (1, 3)
"""Neither is the one that is traced."""
_OPSET = 18
_DROPPED_UP_TO = 1.1e-8


def onnx_file(out: PathLike, run: RunFolder | None, overwrite: bool) -> OutputFile:
    """Refuses what would stop an export, before the minute that it takes."""
    if (path := Path(out).expanduser()).suffix.lower() != ".onnx":
        raise UsageError(f"--out is {path}. End it in .onnx.")
    for library in ("onnxscript", "onnxruntime"):
        extra(library, "onnx", "Export")
    return Outputs("export", InputFiles(run.own_files() if run else ()), overwrite).file(path)


def traced(
    name: str,
    form: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    axes: list[dict[int, Any]],
    metadata: Mapping[str, Any],
    rewrite: bool = True,
) -> bytes:
    """Unless `rewrite`, constants are folded, and fusing operations is left to the runtime."""
    # The exporter swaps in kernels for a free length. Those cached by an earlier export would win, and fix the length.
    for recurrent in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
        getattr(recurrent, "_dispatch_cache", {}).clear()
    try:
        with _quietly(), torch.no_grad():
            program: Any = torch.onnx.export(
                form,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=axes,
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
                optimize=False,
            )
            _fold_constants(program.model)
            if rewrite and not _has_epsilon(program.model):
                program.optimize()
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
        return bytes(program.model_proto.SerializeToString())
    except Exception as error:  # whatever a module makes the exporter raise
        raise _failed(name, "cannot be exported", error) from error


def _fold_constants(model: Any) -> None:
    optimizer = extra("onnxscript.optimizer", "onnx", "Export")
    optimizer.inline(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    optimizer.optimize_ir(model, num_iterations=0)  # only its last passes, which drop what is unused or repeated


def _has_epsilon(model: Any) -> bool:
    """The rewriter takes adding 1e-8 or less for adding nothing, and drops what kept a divisor from being 0."""
    added = (one for node in model.graph.all_nodes() if node.op_type in ("Add", "Sub") for one in node.inputs)
    constants = (one.const_value for one in added if one.const_value is not None)
    return any(one.size == 1 and 0 < abs(one.numpy().item()) <= _DROPPED_UP_TO for one in constants)


@contextmanager
def running(name: str, content: bytes) -> Iterator[Any]:
    runtime = extra("onnxruntime", "onnx", "Export")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    try:
        yield runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # the runtime's errors share no base
        raise _failed(name, "ONNX Runtime cannot run its export", error) from error


def _failed(name: str, what: str, error: BaseException) -> ReelwrightError:
    while error.__cause__:
        error = error.__cause__
    cause = str(error).strip().partition("\n")[0][:300]
    return ReelwrightError(
        f"{name}: {what} ({type(error).__name__}: {cause}), so nothing was written. --debug shows where."
    )


@contextmanager
def _quietly() -> Iterator[None]:
    earlier = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(earlier)
