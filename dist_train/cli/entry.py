"""Running a command, and turning its errors into messages and exit statuses."""

import argparse
import atexit
import errno
import io
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from dist_train.cli.parser import make_parser
from dist_train.runtime.process import claim_for_command_line, library_call, logging_through
from shards.common.progress import ConsoleHandler
from shards.common.workers import do_without_pandas
from shards.errors import FacetrainError

RESUMABLE = (
    ["train"],
    ["predict"],
    ["experiment"],
    ["experiment-run"],
    ["demo"],
    ["shards", "build"],
    ["shards", "merge"],
    ["shards", "combine"],
)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 0 when done, 2 for bad input and 1 otherwise."""
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = make_parser().parse_args(words, argparse.Namespace(words=words))
    try:
        with logging_through(ConsoleHandler()), library_call():
            arguments.handler(arguments)
    except FacetrainError as error:
        return error.status if error.is_reported else _fail(str(error), error.status)
    except BrokenPipeError:  # As with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FacetrainError.status
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        return _fail(f"Could not write: {error}. Finished work is kept. Make room, then run the same command again.")
    except KeyboardInterrupt:
        can_resume = any(words[: len(command)] == command for command in RESUMABLE)
        return _fail("Interrupted. The same command carries on." if can_resume else "Interrupted.")
    return 0


def _fail(message: str, status: int = FacetrainError.status) -> int:
    with suppress(OSError):  # The log may be on the very disk that is full.
        print(message, file=sys.stderr, flush=True)
    return status


def run(argv: Sequence[str] | None = None) -> NoReturn:
    """Be the `facetrain` program: run a command, and end the process."""
    claim_for_command_line()
    words = sys.argv[1:] if argv is None else argv
    if "shards" in words[:1] or "--predictions" in words:
        do_without_pandas()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A batch job's locale may know only ASCII.
    status = main(argv)
    # DeepSpeed keeps the process group alive, and its threads can abort a finished job as Python shuts down. After a
    # failure, Python would wait for loader threads that a stalled store may hold for ever.
    is_loading = any(thread.name.startswith("facetrain-loader") for thread in threading.enumerate())
    if "RANK" in os.environ or (status and is_loading):
        _end_at_once(status)
    if "torch" in sys.modules:  # Its modules are frozen, so Triton would end by listing its own objects as leaks.
        atexit._run_exitfuncs()
        _end_at_once(status)
    sys.exit(status)


def _end_at_once(status: int) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
