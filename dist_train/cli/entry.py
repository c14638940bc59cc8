"""Running a command, and turning its errors into messages and exit statuses."""

import argparse
import errno
import io
import os
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

from dist_train.cli.parser import make_parser
from dist_train.runtime.process import claim_for_command_line, logging_to_console
from shards.common.progress import log
from shards.errors import FacetrainError, InputError

DONE, FAILED, BAD_INPUT = 0, FacetrainError.status, InputError.status
RESUMABLE = (
    ["train"],
    ["predict"],
    ["experiment"],
    ["experiment-run"],
    ["demo"],
    ["shards", "build"],
    ["shards", "merge"],
)
_BAD_PATH = (FileNotFoundError, NotADirectoryError, IsADirectoryError, FileExistsError, PermissionError)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = make_parser().parse_args(words, argparse.Namespace(words=words))
    with logging_to_console():
        try:
            arguments.handler(arguments)
        except FacetrainError as error:
            if not error.is_reported:
                log.error(error)
            return error.status
        except _BAD_PATH as error:
            log.error(f"{error.filename}: {error.strerror}.")
            return BAD_INPUT
        except BrokenPipeError:  # As with `| head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return FAILED
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            log.error(f"Could not write: {error}. Finished work is kept. Make room, then run the same command again.")
            return FAILED
        except KeyboardInterrupt:
            can_resume = any(words[: len(command)] == command for command in RESUMABLE)
            log.error("Interrupted. The same command carries on." if can_resume else "Interrupted.")
            return FAILED
    return DONE


def run(argv: Sequence[str] | None = None) -> NoReturn:
    """Be the `facetrain` program: run a command, and end the process."""
    claim_for_command_line()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A batch job's locale may know only ASCII.
    status = main(argv)
    # DeepSpeed keeps the process group alive, and its threads can abort a finished job as Python shuts down. After a
    # failure, Python would wait for loader threads that a stalled store may hold for ever.
    is_loading = any(thread.name.startswith("facetrain-loader") for thread in threading.enumerate())
    if "RANK" in os.environ or (status and is_loading):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
