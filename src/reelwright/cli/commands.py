"""Defines the commands. Each imports the API only when it runs, so that --help is instant."""

import inspect
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import reelwright as rw
from reelwright.api.options import check_values
from reelwright.cli import cache_printing, printing
from reelwright.cli.flags import with_flags
from reelwright.cli.stdout import echo
from reelwright.config.types import Device, Precision
from reelwright.io.errors import BadVideosError, UsageError
from reelwright.io.progress import info
from reelwright.io.ranks import is_rank0

Switch = Annotated[bool, Parameter(negative=(), show_default=False)]
Json = Annotated[Switch, Parameter(help="Print the result as one JSON object.")]
Data = Annotated[Path, Parameter(help="A folder, video, label list, pack, records or arrays.")]
More = Annotated[Path, Parameter(help="Further data, to be joined to it.")]
Run = Annotated[str, Parameter(help="A run folder, or the name of a pretrained model.")]
Checkpoint = Annotated[int | None, Parameter(help="Use the weights of this step, which --keep-checkpoints kept.")]
Ray = Annotated[str | None, Parameter(help="Decode on the Ray cluster at this address: HOST:PORT, or auto.")]
Port = Annotated[int, Parameter(help="The page's port on 127.0.0.1. By default any that is free.", show_default=False)]
Browser = Annotated[bool, Parameter(help="Open the page in your browser.")]
OnDevice = Annotated[Device, Parameter(help="By default CUDA, then MPS, then the CPU.")]
InPrecision = Annotated[
    Precision, Parameter(help="By default bf16 if the hardware has it, and int8 for encoders on a CPU.")
]


def check(
    data: Data,
    /,
    *more: More,
    val: Path | None = None,
    every: Annotated[Switch, Parameter(name="--all")] = False,
    ray: Ray = None,
    json: Json = False,
    **options: Any,
) -> int:
    """Say what the data holds, and what is wrong with it. The exit status is 1 for errors, and 0 for warnings.

    Args:
        val: Validation data, to be searched for leaks.
        every: List every finding, in place of one line for each kind.
    """
    report = rw.check([data, *more] if more else data, val=val, ray=ray, **options)
    printing.check(report, every, json)
    return int(not report.ok)


def show(
    data: Data,
    /,
    *more: More,
    out: Path,
    timeline: bool = False,
    count: int = 12,
    augment: bool = True,
    json: Json = False,
    **options: Any,
) -> None:
    """Draw what the model will get, with labels.

    Args:
        out: A .png or .jpg for a contact sheet, or a .gif for an animation.
        timeline: Draw each clip's frames in a row, with their times.
        count: Clips to draw, from 1 to 200, taken from each class in turn.
        augment: Draw training clips. Without it, those of evaluation.
    """
    printing.written(rw.show([data, *more], out, count=count, timeline=timeline, augment=augment, **options), json)


def train(
    data: Data, /, *more: More, out: Path, config: Path | None = None, json: Json = False, **options: Any
) -> None:
    """Train a model, or resume an unfinished run.

    Args:
        out: The run folder.
        config: A TOML file of options, or a recipe. Flags override it.
    """
    from reelwright.api.training import run_training

    result = run_training([data, *more], out, config=config, **options)
    if is_rank0():
        printing.result(result, json)


def review(
    data: Annotated[Path, Parameter(help="A folder, video, label list or annotation tool's export.")],
    /,
    *,
    out: Path,
    model: str | None = None,
    port: Port = 0,
    browser: Browser = True,
    json: Annotated[Switch, Parameter(help="Print the page's address as one line of JSON.")] = False,
    **options: Any,
) -> None:
    """Label clips, recordings or objects on a local page, with a model that learns as you go.

    Args:
        out: The .csv of labels, which train reads. If it is there, the work goes on from it.
        model: A run folder or a pretrained model's name, whose predictions are offered. track masks objects.
    """
    from reelwright.review.serving import serve

    serve(data, out, model, port, browser, options, partial(printing.address, json=json))


def evaluate(
    model: Annotated[str, Parameter(help="A run folder, the name of a pretrained model, or a folder of masks.")],
    data: Data,
    /,
    *more: More,
    out: Path | None = None,
    checkpoint: Checkpoint = None,
    device: OnDevice = "auto",
    precision: InPrecision = "auto",
    json: Json = False,
    **options: Any,
) -> None:
    """Score a model on videos that it was not trained on, beside a trivial baseline.

    Args:
        out: Write a row for each video or object: a .csv, or a folder for predictions.csv.
    """
    check_values("eval", options)
    loaded = rw.load(model, checkpoint=checkpoint, device=device, precision=precision)
    result = loaded.evaluate([data, *more], out=out, **options)
    if is_rank0():
        printing.result(result, json)


def compare(*runs: str, json: Json = False) -> None:
    """Show the settings in which runs differ, and whether each later run scores better than the first.

    Args:
        runs: Two or more finished run folders of one task.
    """
    printing.result(rw.compare(*runs), json)


def predict(
    model: Run,
    /,
    *inputs: str,
    out: Path | None = None,
    checkpoint: Checkpoint = None,
    device: OnDevice = "auto",
    precision: InPrecision = "auto",
    json: Json = False,
    **options: Any,
) -> int:
    """Label videos, find their events, forecast the frames that follow them, or track objects through them.

    Args:
        inputs: Video files, folders, or any other data. For events or --timeline also camera:0, or a stream's URL.
        out: A folder. Labels may also go to a .csv file, and one forecast to a .mp4, .gif or .npy.
    """
    if not inputs:
        raise UsageError(
            f"There is nothing to predict, as {model} is taken for the model. Give MODEL, and then videos."
        )
    check_values("predict", options)
    loaded = rw.load(model, checkpoint=checkpoint, device=device, precision=precision)
    found = loaded.predict_all(inputs, out=out, keep=False, echo=None if json else echo, **options)
    printing.result(found, json)
    try:
        found.raise_for_problems()
    except BadVideosError as error:  # told here, as the predictions are on stdout already
        info(f"Error: {error}", style="red")
        return 1
    return 0


def features(
    model: Run,
    data: Data,
    /,
    *more: More,
    out: Path,
    checkpoint: Checkpoint = None,
    device: OnDevice = "auto",
    precision: InPrecision = "auto",
    json: Json = False,
    **options: Any,
) -> None:
    """Write a vector for each video, with ids and labels. train takes the file as data.

    Args:
        out: A .npz or .h5 file.
    """
    check_values("features", options)
    loaded = rw.load(model, checkpoint=checkpoint, device=device, precision=precision)
    printing.written(out, json, **loaded.features([data, *more], out=out, **options).counts())


def export(model: Run, /, *, out: Path, checkpoint: Checkpoint = None, json: Json = False, **options: Any) -> None:
    """Write ONNX from frames to probabilities or to future frames, after checking it in ONNX Runtime.

    Args:
        out: A .onnx file.
    """
    printing.written(rw.load(model, checkpoint=checkpoint, device="cpu").export(out, **options), json)


def pack(
    data: Data,
    /,
    *more: More,
    out: Path,
    size: str | None = None,
    lossless: bool = False,
    overwrite: bool = False,
    ray: Ray = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Pack videos into a folder of your choice. Optional: train packs into a cache by itself.

    Args:
        out: The pack's folder. What it holds already is not packed again.
        size: The model's input, if it is over 224.
        lossless: Keep the scaled RGB pixels exactly. This is much larger, and slower to read.
        overwrite: Let the pack drop videos that the data does not give.
    """
    packed = rw.pack([data, *more], out, size=size, lossless=lossless, overwrite=overwrite, ray=ray, **options)
    printing.pack(packed, json)


def bench(
    data: Data,
    /,
    *,
    frames: int = 16,
    stride: int = 4,
    size: str = "224",
    rounds: int = 3,
    min_side: int = 0,
    json: Json = False,
    **options: Any,
) -> None:
    """Time the loader on your videos, beside TorchCodec and decord where they are installed.

    Args:
        frames: Frames a clip.
        stride: Take every n-th frame.
        size: The clip's size, as 224 or as height,width.
        rounds: Passes over the videos, from 1 to 1,000. The median is reported.
        min_side: Time only videos whose short side has this many pixels or more.
    """
    from reelwright.api.bench import bench

    printing.bench(
        bench(data, options, frames=frames, stride=stride, size=size, rounds=rounds, min_side=min_side), json
    )


def models(*, json: Json = False) -> None:
    """List the models."""
    printing.models(rw.list_models(), json)


def cache(*sources: str, clear: Switch = False, json: Json = False) -> None:
    """Show what the cache holds, or clear it. REELWRIGHT_CACHE sets its folder, and REELWRIGHT_CACHE_LIMIT its size.

    Args:
        sources: Only the entries that were made from this data. By default, all.
        clear: Remove them, but for those that a running command uses.
    """
    from reelwright.api.cache import cache

    cache_printing.cache(cache(sources, clear), json)


def demo(
    data: Path | None = None,
    /,
    *,
    out: Path | None = None,
    task: str | None = None,
    minutes: float | None = None,
    pretrained: bool = True,
    overwrite: Switch = False,
    review: Switch = False,
    port: Port = 0,
    browser: Browser = True,
    json: Json = False,
) -> None:
    """Train the default model on drawn videos of moving shapes, and show what it learnt.

    Args:
        data: Your own videos, in place of the drawn ones.
        out: The run folder, or with --review the list of labels. By default a new one in runs/.
        task: events finds what they do in long recordings. forecast learns their next frames, and downloads
            nothing. segment tracks drawn objects from one mask.
        minutes: The most time for training.
        pretrained: Start from downloaded image weights.
        overwrite: Replace the run that --out holds.
        review: In place of training, open the page on which you label the videos yourself.
    """
    from reelwright.api.demo import demo, demo_to_review

    if review:
        from reelwright.review.serving import serve

        if minutes or overwrite:
            raise UsageError("With --review nothing is trained yet, so leave out --minutes and --overwrite.")
        data, out, options = demo_to_review(data, out, task, pretrained)
        return serve(data, out, None, port, browser, options, partial(printing.address, json=json))
    if port or not browser:
        given = f"--port is {port}" if port else "--no-browser is given"
        raise UsageError(f"{given}, but only --review has a page. Add --review, or leave the flag out.")
    options = {"task": task, "minutes": minutes, "pretrained": pretrained, "overwrite": overwrite}
    return printing.result(demo(data, out, **options), json)


COMMANDS: dict[str, Any] = {
    "check": check,
    "show": show,
    "review": review,
    "train": train,
    "eval": evaluate,
    "compare": compare,
    "predict": predict,
    "features": features,
    "export": export,
    "pack": pack,
    "bench": bench,
    "models": models,
    "cache": cache,
    "demo": demo,
}


def build_app(task: str | None = None, everything: bool = True, command: str | None = None) -> App:
    """Return the parser, with the tasks' flags for one command or for all.

    Its help shows the flags of one `task`, or `everything`, or else the common ones.
    """
    app = App(
        name="reelwright",
        help="From your own videos to a trained model in one command. Any command takes --debug, to show tracebacks.",
        default_parameter=Parameter(negative_iterable=(), json_dict=False, json_list=False),
        help_format="plaintext",  # importing Markdown would take a quarter of the time of --help
    )
    for place, (name, function) in enumerate(COMMANDS.items()):
        epilogue = None
        if command in (None, name) and "options" in inspect.signature(function).parameters:
            function = with_flags(function, "pack" if name == "bench" else name, task, everything)
            epilogue = None if task or everything else "--help-all lists every flag, and --task TASK --help a task's."
        app.command(function, name=name, sort_key=place, help_epilogue=epilogue)
    return app
