"""transformers, which is an extra, and which talks unless it is asked not to."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from reelwright.io.errors import ReelwrightError
from reelwright.io.extras import extra
from reelwright.io.progress import count_text


def transformers_library() -> Any:
    return extra("transformers", "transformers", "This model")


def refuse_partial_load(place: str, missing: Iterable[str], dropped: Iterable[str]) -> None:
    """transformers itself only warns when it leaves a layer random, or finds no place for a checkpoint's tensor."""
    version = transformers_library().__version__
    for names, fault in ((sorted(dropped), "has no place for"), (sorted(missing), "finds no values for")):
        if names:
            raise ReelwrightError(
                f"{place}: transformers {version} {fault} {count_text(len(names), 'tensor')}, such as {names[0]}, so "
                "the model would answer wrongly. Upgrade transformers, or save or fetch the model again."
            )


@contextmanager
def quietly() -> Iterator[None]:
    """Without its notes and its bar for loading weights. Downloads keep theirs, which its own switch would end too."""
    logging = transformers_library().logging
    set_hook = getattr(logging, "set_tqdm_hook", lambda hook: None)  # older releases lack it
    level, hook = (
        logging.get_verbosity(),
        set_hook(lambda bar, items, options: bar(*items, **options | {"disable": True})),
    )
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        set_hook(hook)
