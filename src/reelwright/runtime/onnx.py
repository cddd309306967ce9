"""Exports a module to ONNX. Nothing is written that disagrees with the original in ONNX Runtime."""

import json
import logging
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.fx import config as fx_config

from reelwright.data.input_files import InputFiles
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.extras import import_extra
from reelwright.io.files import PathLike
from reelwright.io.outputs import OutputFile, Outputs
from reelwright.io.progress import format_bytes, info
from reelwright.runtime.onnx_builder import OPSET
from reelwright.runtime.onnx_runtime import onnx_runtime
from reelwright.runtime.run_folder import RunFolder

Array = NDArray[Any]

CHECKED_BATCHES = (1, 3)
"""The batch sizes at which an export is verified. Neither is the one that is traced."""
_DROPPED_UP_TO = 1.1e-8


def onnx_file(out: PathLike, run: RunFolder | None, overwrite: bool) -> OutputFile:
    """Return the file to export to. Anything that would stop the export is refused before the minute that it takes."""
    if (path := Path(out).expanduser()).suffix.lower() != ".onnx":
        raise UsageError(f"--out is {path}. End it in .onnx.")
    import_extra("onnxscript", "onnx", "Export")
    return Outputs("export", InputFiles(run.own_files() if run else ()), overwrite).file(path)


@dataclass(frozen=True, kw_only=True)
class OnnxExport:
    """A task's description of the module to export, and of how to verify the result."""

    module: nn.Module
    inputs: Mapping[str, Tensor]
    """Example inputs by name, for a batch of 2. An input named `state` takes the second output of the step before."""
    outputs: Sequence[str]
    metadata: Mapping[str, Any]
    cases: Callable[[int], Iterable[tuple[dict[str, Array], Array]]]
    """Takes a batch size, and returns inputs, each with the output that the code for predicting gives."""
    compare: Callable[[Array, Array], tuple[float, bool]]
    """Takes the original's outputs and the export's, and returns their difference and whether it is small enough."""
    unit: str
    """What the difference is measured in, such as "of the range"."""
    free_lengths: Collection[str] = ()
    """The inputs whose second axis may have any length."""
    rewrite: bool = True
    """Whether the exporter fuses operations. Otherwise only constants are folded, and the runtime does the rest."""
    built: Any = None
    """A ModelProto that is written in place of the module's trace."""

    def write(self, name: str, target: OutputFile) -> None:
        info(f"Exporting {name}, which can take a minute.")
        content = _trace(name, self) if self.built is None else _serialised(self.built, self.metadata)
        with _session(name, content) as session:
            results = [self.compare(*pair) for batch in CHECKED_BATCHES for pair in self._outputs(session, batch)]
        difference = float(np.max([difference for difference, _ in results]))
        if not all(agrees for _, agrees in results):
            raise ReelwrightError(
                f"{name}: its export disagrees with it in ONNX Runtime, by up to {difference:.2g} {self.unit}, so "
                "nothing was written. A module must not be random in eval mode, or branch on its input."
            )
        with target.writing() as partial:
            partial.write_bytes(content)
        info(
            f"In ONNX Runtime its {format_bytes(len(content))} give the same results, to {difference:.1g} {self.unit}."
        )

    def _outputs(self, session: Any, batch: int) -> Iterator[tuple[Array, Array]]:
        state = {}
        if "state" in self.inputs:
            state["state"] = np.zeros((batch, self.inputs["state"].shape[1]), np.float32)
        for inputs, expected in self.cases(batch):
            actual, *next_state = session.run(None, inputs | state)
            state = dict(zip(state, next_state, strict=True))
            yield expected, actual


def _trace(name: str, export: OnnxExport) -> bytes:
    batch = torch.export.Dim("batch")
    axes = [
        {0: batch, 1: torch.export.Dim("steps")} if key in export.free_lengths else {0: batch} for key in export.inputs
    ]
    # The exporter swaps in kernels for a free length. Those cached by an earlier export would win, and fix the length.
    for recurrent in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
        getattr(recurrent, "_dispatch_cache", {}).clear()
    try:
        with _silenced(), _without_stack_traces(), torch.no_grad():
            program: Any = torch.onnx.export(
                export.module.eval(),
                tuple(export.inputs.values()),
                input_names=list(export.inputs),
                output_names=export.outputs,
                dynamic_shapes=axes,
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
                optimize=False,
            )
            _fold_constants(program.model)
            if export.rewrite and not _has_epsilon(program.model):
                program.optimize()
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        return _serialised(program.model_proto, export.metadata)
    except Exception as error:  # whatever a module makes the exporter raise
        raise _failed(name, "cannot be exported", error) from error


def _serialised(model: Any, metadata: Mapping[str, Any]) -> bytes:
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    return bytes(model.SerializeToString())


def _fold_constants(model: Any) -> None:
    optimizer = import_extra("onnxscript.optimizer", "onnx", "Export")
    optimizer.inline(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    optimizer.optimize_ir(model, num_iterations=0)  # only its last passes, which drop what is unused or repeated


def _has_epsilon(model: Any) -> bool:
    """Tell whether the graph adds 1e-8 or less. The rewriter drops such a term, though it may guard a division."""
    added = (value for node in model.graph.all_nodes() if node.op_type in ("Add", "Sub") for value in node.inputs)
    constants = (value.const_value for value in added if value.const_value is not None)
    return any(value.size == 1 and 0 < abs(value.numpy().item()) <= _DROPPED_UP_TO for value in constants)


@contextmanager
def _session(name: str, content: bytes) -> Iterator[Any]:
    runtime = onnx_runtime()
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
def _without_stack_traces() -> Iterator[None]:
    """Recording where each operation came from takes nearly half of an export's time."""
    earlier = getattr(fx_config, "do_not_emit_stack_traces", False)
    fx_config.do_not_emit_stack_traces = True
    try:
        yield
    finally:
        fx_config.do_not_emit_stack_traces = earlier


@contextmanager
def _silenced() -> Iterator[None]:
    earlier = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(earlier)
