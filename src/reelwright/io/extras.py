"""Imports the libraries that are installed only on request."""

import importlib
from typing import Any

from reelwright.io.errors import ReelwrightError


def import_extra(module: str, name: str, purpose: str) -> Any:
    """Import the module, or say that the extra called `name` brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ReelwrightError(
            f'{purpose} needs {module}, which is not installed. In reelwright\'s folder: pip install ".[{name}]"'
        ) from error
