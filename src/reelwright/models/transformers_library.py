"""transformers, which is an extra, and which talks unless it is asked not to."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from reelwright.core.extras import extra


def transformers_library() -> Any:
    return extra("transformers", "transformers", "This model")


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
