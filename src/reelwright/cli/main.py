"""Parses the arguments, runs a command, and turns errors into a message and an exit status."""

import itertools
import sys
import traceback
from collections.abc import Callable, Sequence
from inspect import BoundArguments
from types import TracebackType
from typing import Any

from cyclopts import CycloptsError, MissingArgumentError

from reelwright.cli import printing
from reelwright.cli.commands import build_app
from reelwright.io.errors import ReelwrightError, UsageError, problems_in
from reelwright.io.files import require_local
from reelwright.io.interrupts import immediate_interrupts
from reelwright.io.machine import take_over_process
from reelwright.io.progress import discard_stream, format_command, info
from reelwright.io.ranks import is_rank0
from reelwright.io.redaction import redact_text, redact_url

_FAULT = 1
_WRONG_USAGE = 2
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status.

    With no `arguments` this is the program itself. With them it is a call, which leaves the process as it was.
    """
    if arguments is None:
        take_over_process()
        sys.excepthook = _print_traceback
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    debug = "--debug" in tokens
    tokens = [token for token in tokens if token != "--debug"]
    try:
        command, bound = _parse(tokens)
        if tokens[:1] not in (["train"], ["pack"], ["demo"]) and (out := bound.arguments.get("out")):
            require_local(out)
        with immediate_interrupts():
            status = command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except CycloptsError as error:
        error.verbose = False
        return _fail(
            UsageError(f"{_absent_flag(error, tokens) or _without_secrets(error, tokens)} See --help."), tokens
        )
    except KeyboardInterrupt:
        info("Stopped." + (f" To resume:\n{_resuming(tokens)}" if tokens[:1] in (["train"], ["pack"]) else ""))
        return _INTERRUPTED
    except BrokenPipeError:  # as after `| head`
        discard_stream(sys.stdout)
        return _FAULT
    except Exception as error:
        if debug:
            raise
        if not isinstance(error, ReelwrightError):
            error = ReelwrightError(f"{type(error).__name__}: {error}\nGive --debug to see where this happened.")
        return _fail(error, tokens)
    return int(status or 0)


def _parse(tokens: list[str]) -> tuple[Callable[..., Any], BoundArguments]:
    words = [word for token in tokens for word in (token.split("=", 1) if token.startswith("--task=") else [token])]
    short_help = bool({"--help", "-h"} & set(tokens))
    task = dict(itertools.pairwise(words)).get("--task") if short_help or "--help-all" in tokens else None
    app = build_app(task, not short_help, command=tokens[0] if tokens else "")
    tokens = ["--help" if token == "--help-all" else token for token in tokens]
    return app.parse_args(tokens, exit_on_error=False, print_error=False)[:2]


def _print_traceback(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Print the traceback with its secrets redacted, since another library's error may quote a URL whole."""
    sys.stderr.write(redact_text("".join(traceback.format_exception(kind, error, trace))))


def _without_secrets(error: CycloptsError, tokens: Sequence[str]) -> str:
    """Redact the arguments that a Cyclopts error quotes. Here it is known where each ends, even if it holds spaces."""
    message = str(error)
    for token in tokens:
        value = token.partition("=")[2] if token.startswith("--") else token
        message = message.replace(value, redact_url(value))
    return message


def _absent_flag(error: CycloptsError, tokens: Sequence[str]) -> str | None:
    """Word the error for a required flag that is missing. Cyclopts reports it as a flag with no value."""
    if not isinstance(error, MissingArgumentError) or error.argument is None or error.unused_tokens:
        return None
    flag = error.argument.name
    return f"{tokens[0]} needs {flag}." if flag.startswith("--") and flag not in tokens else None


def _resuming(tokens: Sequence[str]) -> str:
    # In train, --overwrite would start again. In pack it only allows dropping videos.
    return format_command(one for one in tokens if tokens[0] == "pack" or one.partition("=")[0] != "--overwrite")


def _fail(error: ReelwrightError, tokens: Sequence[str]) -> int:
    info(f"Error: {error}", style="red", from_any_process=True)
    if "--json" in tokens and is_rank0():
        printing.failure(str(error), problems_in(error))
    return _WRONG_USAGE if isinstance(error, UsageError) else _FAULT
