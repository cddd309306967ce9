"""Builds a data set from the videos that a layout holds."""

from dataclasses import dataclass, field, replace

from reelwright.config.data import DataConfig
from reelwright.data.sources.annotated.reading import decide_reading
from reelwright.data.sources.annotated.video_source import Annotated
from reelwright.data.sources.dataset import Example, ExampleTable
from reelwright.data.sources.provenance import Provenance
from reelwright.io.errors import BadVideosError, Problem, ReelwrightError
from reelwright.media.subclip import Subclip
from reelwright.media.video_source import VideoSource

MASK_LAYOUTS_HELP = (
    "Masks are found in DAVIS and YouTube-VOS folders, in FEELVOS's records, in a folder NAME beside NAME.mp4, in "
    "masks/NAME beside frames/NAME, and in masks/x.png beside images/x.jpg. Otherwise give their folder with --masks."
)


@dataclass
class FoundExamples:
    examples: list[Example] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    benchmark: str | None = None


def annotated_table(name: str, found: FoundExamples) -> ExampleTable:
    errors = tuple(problem for problem in found.problems if problem.severity == "error")
    if not found.examples:
        raise (
            BadVideosError.for_all(errors) if errors else ReelwrightError(f"{name}: has no videos. {MASK_LAYOUTS_HELP}")
        )
    table = ExampleTable.of(name, found.examples)
    table.skipped = errors
    table.warnings = tuple(problem for problem in found.problems if problem not in errors)
    table.provenance = Provenance(found.benchmark)
    return table


def unwrap_subclip(footage: VideoSource) -> VideoSource:
    return footage.original if isinstance(footage, Subclip) else footage


def replace_recording(example: Example, footage: VideoSource) -> Example:
    """Replaces the example's recording. A clip of it stays that clip."""
    if isinstance(example.footage, Subclip):
        footage = replace(example.footage, original=footage)  # type: ignore[arg-type]
    return replace(example, footage=footage)


def apply_mask_reading(table: ExampleTable, settings: DataConfig) -> ExampleTable:
    """Settles what 255 means. For another task it takes the masks away."""
    examples = list(table) if table.has_masks() else []
    recordings = (unwrap_subclip(example.footage) for example in examples)
    annotated = {row: source for row, source in enumerate(recordings) if isinstance(source, Annotated)}
    if not annotated:
        return table
    reading = None
    if settings.reads_masks:
        reading = decide_reading(table.name, [source.mask_images for source in annotated.values()], settings.mask_255)
    for row, footage in annotated.items():
        examples[row] = replace_recording(
            examples[row], replace(footage, reading=reading) if reading else footage.video
        )
    return annotated_table(
        table.name, FoundExamples(examples, [*table.skipped, *table.warnings], table.provenance.benchmark)
    )
