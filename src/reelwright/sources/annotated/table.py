"""From the videos that a layout holds to a data set."""

from dataclasses import dataclass, field, replace

from reelwright.core.errors import BadVideosError, Problem, ReelwrightError
from reelwright.core.settings import DataSettings
from reelwright.media.excerpt import Excerpt
from reelwright.media.footage import Footage
from reelwright.sources.annotated.footage import Annotated
from reelwright.sources.annotated.reading import decide_reading
from reelwright.sources.dataset import Example, ExampleTable
from reelwright.sources.provenance import Provenance

LAYOUTS = (
    "Masks are found in DAVIS and YouTube-VOS folders, in FEELVOS's records, in a folder NAME beside NAME.mp4, in "
    "masks/NAME beside frames/NAME, and in masks/x.png beside images/x.jpg. Otherwise give their folder with --masks."
)


@dataclass
class Found:
    examples: list[Example] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    benchmark: str | None = None


def annotated_table(name: str, found: Found) -> ExampleTable:
    errors = tuple(problem for problem in found.problems if problem.severity == "error")
    if not found.examples:
        raise BadVideosError.for_all(errors) if errors else ReelwrightError(f"{name}: has no videos. {LAYOUTS}")
    table = ExampleTable.of(name, found.examples)
    table.skipped, table.warnings = errors, tuple(problem for problem in found.problems if problem not in errors)
    table.provenance = Provenance(found.benchmark)
    return table


def whole(footage: Footage) -> Footage:
    return footage.original if isinstance(footage, Excerpt) else footage


def with_whole(example: Example, footage: Footage) -> Example:
    """A clip of a recording stays that clip."""
    if isinstance(example.footage, Excerpt):
        footage = replace(example.footage, original=footage)  # type: ignore[arg-type]
    return replace(example, footage=footage)


def with_one_reading(table: ExampleTable, settings: DataSettings) -> ExampleTable:
    """Settles what 255 means. For another task it takes the masks away."""
    examples = list(table) if table.has_masks() else []
    annotated = {row: found for row, e in enumerate(examples) if isinstance(found := whole(e.footage), Annotated)}
    if not annotated:
        return table
    reading = None
    if settings.reads_masks:
        reading = decide_reading(table.name, [one.mask_images for one in annotated.values()], settings.mask_255)
    for row, footage in annotated.items():
        examples[row] = with_whole(examples[row], replace(footage, reading=reading) if reading else footage.video)
    return annotated_table(table.name, Found(examples, [*table.skipped, *table.warnings], table.provenance.benchmark))
