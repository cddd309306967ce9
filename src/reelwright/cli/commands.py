"""The commands. Each imports what it needs when it runs, so that --help is instant."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from reelwright.cli import cache_printing, printing
from reelwright.cli.help_panels import Panels
from reelwright.config.clip_settings import ClipSettings, TimelineSettings, ViewSettings, WindowSettings
from reelwright.config.segment_settings import FollowSettings
from reelwright.config.settings import DataSettings, Device, Precision, Task, require_within_bounds
from reelwright.config.train_settings import TrainSettings
from reelwright.io.errors import BadVideosError, UsageError
from reelwright.io.progress import say
from reelwright.io.ranks import is_first

app = App(
    name="reelwright",
    help="From your own videos to a trained model in one command. Any command takes --debug, to show tracebacks.",
    default_parameter=Parameter(negative_iterable=(), json_dict=False, json_list=False),
    help_formatter=Panels(),
    help_format="plaintext",  # importing Markdown would take a quarter of the time of --help
)

DataOptions = Annotated[DataSettings, Parameter(name="*")]
Json = Annotated[bool, Parameter(negative=(), help="Print the result as one JSON object.")]
Data = Annotated[Path, Parameter(help="A folder, a video, a label list, records, arrays, a pack, or moving-mnist.")]
More = Annotated[Path, Parameter(help="Further data, to be joined to it.")]
Run = Annotated[str, Parameter(help="A run folder, or the name of a pretrained model.")]
ViewOptions = Annotated[ViewSettings, Parameter(name="*")]
FollowOptions = Annotated[FollowSettings, Parameter(name="*", show_default=False, negative_iterable=())]
Checkpoint = Annotated[int | None, Parameter(help="Use the weights of this step, which --keep-checkpoints kept.")]
Layer = Annotated[str | None, Parameter(help="The layer that features come from. By default, what goes into the head.")]
Switch = Annotated[bool, Parameter(negative=())]
Table = Annotated[
    Path | None, Parameter(help="Write a row for each video or object: a .csv, or a folder for predictions.csv.")
]
Ray = Annotated[str | None, Parameter(help="Decode on the Ray cluster at this address: HOST:PORT, or auto.")]
OnDevice = Annotated[Device, Parameter(help="By default CUDA, then MPS, then the CPU.")]
InPrecision = Annotated[Precision, Parameter(help="By default bf16 where the hardware has it.")]

_NO_DATA_OPTIONS, _NO_CLIP_OPTIONS, _NO_TRAIN_OPTIONS = DataSettings(), ClipSettings(), TrainSettings()
_NO_VIEW_OPTIONS, _NO_TIMELINE_OPTIONS, _NO_WINDOW_OPTIONS = ViewSettings(), TimelineSettings(), WindowSettings()
_NO_FOLLOW_OPTIONS = FollowSettings()


def _kind(loaded: object) -> str:
    kinds = {"Model": "a classifier", "ForecastModel": "a forecaster", "SegmentModel": "a segmenter"}
    return kinds.get(type(loaded).__name__, "a folder of masks")


@app.command(sort_key=1)
def check(
    data: Data,
    /,
    *more: More,
    val: Path | None = None,
    every: Annotated[bool, Parameter(name="--all", negative=())] = False,
    settings: Annotated[WindowSettings, Parameter(name="*")] = _NO_WINDOW_OPTIONS,
    ray: Ray = None,
    json: Json = False,
) -> int:
    """Say what the data holds, and what is wrong with it. The exit status is 1 for errors, and 0 for warnings.

    Args:
        val: Validation data, to be searched for leaks.
        every: List every finding, in place of one line for each kind.
    """
    from reelwright.api import data as data_api

    report = data_api.check([data, *more] if more else data, val=val, ray=ray, **asdict(settings))
    printing.check(report, every, json)
    return int(not report.ok)


@app.command(sort_key=2)
def show(
    data: Data,
    /,
    *more: More,
    out: Path,
    timeline: bool = False,
    count: int = 12,
    augment: bool = True,
    clips: Annotated[ClipSettings, Parameter(name="*")] = _NO_CLIP_OPTIONS,
    json: Json = False,
) -> None:
    """Draw what the model will get, with labels.

    Args:
        out: A .png or .jpg for a contact sheet, or a .gif for an animation.
        timeline: Draw each clip's frames in a row, with their times.
        count: Clips to draw, taken from each class in turn.
        augment: Draw training clips. Without it, those of evaluation.
    """
    from reelwright.api.show import show

    printing.written(show([data, *more], out, count=count, timeline=timeline, augment=augment, **asdict(clips)), json)


@app.command(sort_key=3)
def train(
    data: Data,
    /,
    *more: More,
    out: Path,
    config: Path | None = None,
    settings: Annotated[TrainSettings, Parameter(name="*")] = _NO_TRAIN_OPTIONS,
    json: Json = False,
    typed: Annotated[frozenset[str], Parameter(parse=False)] = frozenset(),
) -> None:
    """Train a classifier, a forecaster or a segmenter, or resume an unfinished run.

    Args:
        out: The run folder.
        config: A TOML file of these options, such as another run's settings.toml, or a recipe's name. Flags outrank it.
    """
    from reelwright.api import training

    given = {name: value for name, value in asdict(settings).items() if name in typed}
    training.train_only([data, *more], out, config=config, **given)
    if is_first():
        printing.finished_run(out, json)


@app.command(name="eval", sort_key=4)
def evaluate(
    model: Annotated[str, Parameter(help="A run folder, the name of a pretrained model, or a folder of masks.")],
    data: Data,
    /,
    *more: More,
    split: str | None = None,
    out: Table = None,
    method: Literal["head", "svm"] = "head",
    layer: Layer = None,
    finetune_steps: int = 0,
    checkpoint: Checkpoint = None,
    settings: ViewOptions = _NO_VIEW_OPTIONS,
    device: OnDevice = "auto",
    devices: int | None = None,
    precision: InPrecision = "auto",
    json: Json = False,
) -> None:
    """Score a classifier on labelled videos, a forecaster on any, or a segmenter or its masks on annotated ones.

    Args:
        split: train, val, test or all. By default the data's test split, else its val split, else all of it.
        method: svm fits a linear SVM on the training videos' features, in place of the model's own head.
        finetune_steps: To segment: first adapt a copy of the model to each video's first mask, for this many steps.
        devices: Processes on this machine, each with a GPU or a share of the cores.
    """
    from reelwright.tasks.classify.model import Model, load
    from reelwright.tasks.forecast.model import ForecastModel

    require_within_bounds(finetune_steps=finetune_steps, devices=devices)
    loaded = load(model, checkpoint=checkpoint, device=device, precision=precision)
    if not isinstance(loaded, Model) and (layer or method != "head"):
        raise UsageError(f"{model} is {_kind(loaded)}. Leave out --method and --layer.")
    if finetune_steps and isinstance(loaded, Model | ForecastModel):
        raise UsageError(f"{model} is {_kind(loaded)}. Leave out --finetune-steps.")
    own: dict[str, Any] = {"method": method, "layer": layer} if isinstance(loaded, Model) else {}
    own |= {"finetune_steps": finetune_steps} if finetune_steps else {}
    result = loaded.evaluate([data, *more], split=split, out=out, devices=devices, **asdict(settings) | own)
    if is_first():
        printing.evaluation(result, json)


@app.command(sort_key=5)
def predict(
    model: Run,
    /,
    *inputs: str,
    out: Path | None = None,
    follow: FollowOptions = _NO_FOLLOW_OPTIONS,
    split: str | None = None,
    formats: Annotated[str | None, Parameter(name="--format")] = None,
    timeline: Switch = False,
    over_time: Annotated[TimelineSettings, Parameter(name="*")] = _NO_TIMELINE_OPTIONS,
    checkpoint: Checkpoint = None,
    settings: ViewOptions = _NO_VIEW_OPTIONS,
    device: OnDevice = "auto",
    precision: InPrecision = "auto",
    json: Json = False,
) -> int:
    """Label videos, whole or over time; forecast the frames that follow them; or follow objects through them.

    Args:
        inputs: Video files, folders, or any other data. With --timeline also camera:0, or a stream's URL.
        out: A folder. Labels may also go to a .csv file, and one forecast to a .mp4, .gif or .npy.
        split: To segment: only the train, val or test videos of the data. By default, all.
        formats: Of forecasts: mp4, gif, png, npy, or several with commas. By default mp4, and for arrays npy too.
        timeline: Give events with a start and an end: on stdout as JSON Lines, or in --out (.jsonl, .csv or a folder).
    """
    require_within_bounds(finetune_steps=follow.finetune_steps)
    if not inputs:
        raise UsageError(
            f"There is nothing to predict, as {model} is taken for the model. Give MODEL, and then videos."
        )
    if over_time != _NO_TIMELINE_OPTIONS and not timeline:
        raise UsageError("--threshold, --every, --scores, --draw and --duration need --timeline.")
    from reelwright.engine.selection import split_name
    from reelwright.tasks.classify.model import load
    from reelwright.tasks.classify.predicting import judge_predictions, predict_all
    from reelwright.tasks.classify.timeline import Timeline
    from reelwright.tasks.forecast.predicting import forecast_all
    from reelwright.tasks.forecast.trained import TrainedForecaster
    from reelwright.tasks.segment.mask_folder import MaskFolder
    from reelwright.tasks.segment.predicting import Request, segment_all
    from reelwright.tasks.segment.prompts import UserPrompts
    from reelwright.tasks.segment.trained import TrainedSegmenter

    prompts = UserPrompts.of(follow.mask, follow.box, follow.click)  # before a download
    if isinstance(loaded := load(model, checkpoint=checkpoint, device=device, precision=precision), MaskFolder):
        loaded.refuse()
    trained, kind = loaded._trained, _kind(loaded)
    if not isinstance(trained, TrainedSegmenter) and (given := follow.given() + ["--split"] * bool(split)):
        raise UsageError(f"{model} is {kind}. Leave out what is for a segmenter: {', '.join(given)}.")
    if formats and not isinstance(trained, TrainedForecaster):
        raise UsageError(f"--format is for forecasts, and {model} is {kind}. Leave it out.")
    if isinstance(trained, TrainedForecaster | TrainedSegmenter) and (timeline or out is None):
        raise UsageError(f"{model} is {kind}. " + ("Leave out --timeline." if timeline else "Give --out DIR."))
    if isinstance(trained, TrainedSegmenter):
        request = Request(prompts, settings, out, split_name(split), follow.finetune_steps, follow.overlay)
        result = segment_all(trained, inputs, request)
        count, problems = len(result.found), result.problems
        printing.segmentations(result.found, problems, json)
    elif isinstance(trained, TrainedForecaster):
        forecasts, problems = forecast_all(trained, inputs, out, formats, settings, keep=False)
        printing.forecasts(forecasts, problems, json)
        count = len(forecasts)
    elif timeline:
        printing.timeline(work := Timeline(trained, inputs, out, settings, over_time), json)
    else:
        predictions, problems = predict_all(trained, inputs, out, settings)
        printing.predictions(predictions, problems, json)
        count = len(predictions)
    try:
        work.raise_for_faults() if timeline else judge_predictions(count, problems, settings.skip_bad)
    except BadVideosError as error:  # told here, as the predictions are on stdout already
        say(f"Error: {error}", style="red")
        return 1
    return 0


@app.command(sort_key=5.1)
def features(
    model: Run,
    data: Data,
    /,
    *more: More,
    out: Path,
    layer: Layer = None,
    per: Literal["video", "clip", "frame"] = "video",
    split: str | None = None,
    checkpoint: Checkpoint = None,
    settings: ViewOptions = _NO_VIEW_OPTIONS,
    device: OnDevice = "auto",
    precision: InPrecision = "auto",
    json: Json = False,
) -> None:
    """Write a vector for each video, with ids and labels. train takes the file as data.

    Args:
        out: A .npz or .h5 file.
        per: A vector for each video, for each consecutive clip, or for each sampled frame.
        split: train, val or test. By default, all the videos.
    """
    from reelwright.tasks.classify.model import Model, load

    if not isinstance(loaded := load(model, checkpoint=checkpoint, device=device, precision=precision), Model):
        raise UsageError(f"{model} is {_kind(loaded)}, and features come from a classifier. Give one, or its name.")
    found = loaded.features([data, *more], out=out, layer=layer, per=per, split=split, **asdict(settings))
    printing.written(
        out, json, videos=int(found.videos[-1]) + 1, vectors=len(found.features), width=found.features.shape[1]
    )


@app.command(sort_key=5.2)
def export(
    model: Run,
    /,
    *,
    out: Path,
    stateful: Switch = False,
    forget: bool | None = None,
    size: str | None = None,
    horizon: int | None = None,
    overwrite: Switch = False,
    checkpoint: Checkpoint = None,
    json: Json = False,
) -> None:
    """Write ONNX from frames to probabilities or to future frames, after checking it in ONNX Runtime.

    Args:
        out: A .onnx file.
        stateful: Write the one-frame step, which takes and gives its state.
        forget: With --stateful, a causal model answers for about the last clip. --no-forget: for all that it has seen.
        size: The frames that a forecaster takes, as 64 or as height,width. By default those that it learnt from.
        horizon: The frames that a forecaster gives. By default as in training.
        overwrite: Replace a file that reelwright did not write, or that was changed since.
    """
    from reelwright.tasks.classify.model import Model, load
    from reelwright.tasks.forecast.model import ForecastModel

    require_within_bounds(horizon=horizon)
    if isinstance(loaded := load(model, checkpoint=checkpoint, device="cpu"), Model):
        if size is not None or horizon is not None:
            raise UsageError(f"{model} is a classifier. Leave out --size and --horizon.")
        return printing.written(loaded.export(out, stateful=stateful, forget=forget, overwrite=overwrite), json)
    if forget is not None and isinstance(loaded, ForecastModel):
        raise UsageError(f"{model} is a forecaster, which keeps only its context. Leave out --forget and --no-forget.")
    return printing.written(
        loaded.export(out, stateful=stateful, size=size, horizon=horizon, overwrite=overwrite), json
    )


@app.command(sort_key=6)
def pack(
    data: Data,
    /,
    *more: More,
    out: Path,
    size: str | None = None,
    lossless: bool = False,
    overwrite: bool = False,
    settings: DataOptions = _NO_DATA_OPTIONS,
    ray: Ray = None,
    json: Json = False,
) -> None:
    """Pack videos into a folder of your choice. Optional: train packs into a cache by itself.

    Args:
        out: The pack's folder. What it holds already is not packed again.
        size: The model's input, if it is over 224.
        lossless: Keep the scaled RGB pixels exactly. This is much larger, and slower to read.
        overwrite: Let the pack drop videos that the data does not give.
    """
    from reelwright.api import data as data_api

    how: dict[str, Any] = {"size": size, "lossless": lossless, "overwrite": overwrite, "ray": ray}
    printing.pack(data_api.pack([data, *more], out, **how, **asdict(settings)), json)


@app.command(sort_key=7)
def bench(
    data: Data,
    /,
    *,
    frames: int = 16,
    stride: int = 4,
    size: str = "224",
    rounds: int = 3,
    min_side: int = 0,
    settings: DataOptions = _NO_DATA_OPTIONS,
    json: Json = False,
) -> None:
    """Time the loader on your videos, beside TorchCodec and decord where they are installed.

    Args:
        frames: Frames a clip.
        stride: Take every n-th frame.
        size: The clip's size, as 224 or as height,width.
        rounds: Passes over the videos. The median is reported.
        min_side: Time only videos whose short side has this many pixels or more.
    """
    from reelwright.api.bench import bench

    printing.bench(
        bench(data, settings, frames=frames, stride=stride, size=size, rounds=rounds, min_side=min_side), json
    )


@app.command(sort_key=8)
def models(*, json: Json = False) -> None:
    """List the models."""
    from reelwright.tasks.listing import list_models

    printing.models(list_models(), json)


@app.command(sort_key=8.1)
def cache(*sources: str, clear: Switch = False, json: Json = False) -> None:
    """Show what the cache holds, or clear it. REELWRIGHT_CACHE sets its folder, and REELWRIGHT_CACHE_LIMIT its size.

    Args:
        sources: Only the entries that were made from this data. By default, all.
        clear: Remove them, but for those that a running command uses.
    """
    from reelwright.api.cache import cache

    cache_printing.cache(cache(sources, clear), json)


@app.command(sort_key=9)
def demo(
    data: Path | None = None,
    /,
    *,
    out: Path | None = None,
    task: Task | None = None,
    minutes: float | None = None,
    pretrained: bool = True,
    overwrite: Switch = False,
    json: Json = False,
) -> None:
    """Train the default model on drawn videos of moving shapes, and show what it learnt.

    Args:
        data: Your own videos, in place of the drawn ones.
        out: The run folder. By default a new one in runs/.
        task: forecast learns their next frames, and downloads nothing. segment follows drawn objects from one mask.
        minutes: The most time for training.
        pretrained: Start from downloaded image weights.
        overwrite: Replace the run that --out holds.
    """
    from reelwright.api.demo import demo

    run = demo(data, out, task=task, minutes=minutes, pretrained=pretrained, overwrite=overwrite)
    printing.finished_run(run, json)
