"""Imports the optional transformers package, silences it, and checks what it loaded."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reelwright.encoders.weights.stored import download_failed
from reelwright.io.errors import ReelwrightError
from reelwright.io.extras import import_extra
from reelwright.io.progress import format_count


def import_transformers() -> Any:
    return import_extra("transformers", "transformers", "This model")


def load_failed(source: str, error: Exception) -> ReelwrightError:
    """Returns the error for a folder, or a repository on the Hugging Face Hub, that `from_pretrained` failed on."""
    if Path(source).is_dir():
        return ReelwrightError(f"{source}: cannot be read ({error}). Save the model again.")
    return download_failed(f"{source} on huggingface.co", error)


def refuse_partial_load(source: str, missing: Iterable[str], dropped: Iterable[str]) -> None:
    """Raises if a layer was left random or a checkpoint's tensor was dropped. transformers itself only warns."""
    version = import_transformers().__version__
    for names, fault in ((sorted(dropped), "has no place for"), (sorted(missing), "finds no values for")):
        if names:
            raise ReelwrightError(
                f"{source}: transformers {version} {fault} {format_count(len(names), 'tensor')}, such as "
                f"{names[0]}, so "
                "the model would answer wrongly. Upgrade transformers, or save or fetch the model again."
            )


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Hides its log and its bar for loading weights. Its own switch would also hide the bars of downloads."""
    logging = import_transformers().logging
    set_hook = getattr(logging, "set_tqdm_hook", lambda hook: None)  # older releases lack it
    level = logging.get_verbosity()
    hook = set_hook(lambda bar, items, options: bar(*items, **options | {"disable": True}))
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        set_hook(hook)
