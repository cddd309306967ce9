"""The entry point: parses the arguments, runs a command, and turns errors into a message and an exit status."""

import os
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from reelwright.cli import printing
from reelwright.cli.commands import app
from reelwright.core.errors import ReelwrightError, UsageError, problems_in
from reelwright.core.progress import say

_FAULT, _WRONG_USAGE, _INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    debug = "--debug" in tokens
    tokens = [token for token in tokens if token != "--debug"]
    try:
        command, bound, _ = app.parse_args(tokens, exit_on_error=False, print_error=False)
        if command.__name__ == "train":
            # Only what was typed outranks a settings file, so that command is told which flags those were.
            bound.arguments["typed"] = _typed_flags(tokens)
        status = command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except CycloptsError as error:
        error.verbose = False
        return _fail(UsageError(f"{error} See --help."), tokens)
    except KeyboardInterrupt:
        resumable = tokens[:1] in (["train"], ["pack"])
        without = ", without --overwrite," if "--overwrite" in tokens else ""
        say("Stopped." + (f" Run the same command again{without} to resume." if resumable else ""))
        return _INTERRUPTED
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FAULT
    except Exception as error:
        if debug:
            raise
        if not isinstance(error, ReelwrightError):
            error = ReelwrightError(f"{type(error).__name__}: {error}\nGive --debug to see where this happened.")
        return _fail(error, tokens)
    return int(status or 0)


def _typed_flags(tokens: Sequence[str]) -> frozenset[str]:
    flags = (token.partition("=")[0].removeprefix("--") for token in tokens if token.startswith("--"))
    return frozenset(flag.removeprefix("no-").replace("-", "_") for flag in flags)


def _fail(error: ReelwrightError, tokens: Sequence[str]) -> int:
    say(f"Error: {error}", style="red")
    if "--json" in tokens:
        printing.failure(str(error), problems_in(error))
    return _WRONG_USAGE if isinstance(error, UsageError) else _FAULT
