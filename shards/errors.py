"""The errors that facetrain raises, and helpers for their messages. The command line shows them with no traceback."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any


class FacetrainError(Exception):
    """The work could not be finished, although its input was sound."""

    status = 1  # The command line's exit status.
    is_reported = False  # Whether the main rank of a job has logged it already.


class InputError(FacetrainError):
    """The user's input is wrong. The message says what was found and what to do."""

    status = 2


@contextmanager
def wrong_paths_as_input_errors() -> Iterator[None]:
    """A path that is missing, forbidden or of the wrong kind is the user's to mend, as any other wrong input is."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, FileExistsError, PermissionError) as error:
        raise InputError(f"{error.filename}: {error.strerror}.") from error


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """The error for a `name` that is not one of the `valid` ones."""
    return InputError(f"There is no {kind} {name!r}. Choose from: {', '.join(valid) or '(none)'}.")


def as_flag(setting: str) -> str:
    """`--image-size` for `image_size`."""
    return "--" + setting.replace("_", "-")


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Name each setting that changed, as its flag."""
    return [
        f"{as_flag(name)} was {before.get(name)!r}, is now {value!r}"
        for name, value in now.items()
        if before.get(name) != value
    ]


def one_line(error: Exception) -> str:
    """Another library's error, on one short line."""
    return without_secrets(f"{type(error).__name__}: {' '.join(str(error).split())}")[:400]


def without_folders(text: str) -> str:
    """Cut each absolute path down to its last name, for text that gets shared."""
    return re.sub(r"(?<![\w:/.])/(?:[^\s/]+(?: [^\s/]+)?/)+", "…/", text)


def without_secrets(text: str) -> str:
    """Drop the user, password and query of any URL. A password may hold @, / and, if the text is only a URL, spaces."""
    anything = "." if re.match(r"[\w+:]+://", text) else r"\S"
    text = re.sub(rf"(?<=://)(?:[^/\s:]*:(?:(?!://){anything})*|[^/\s]*)@", "", text)
    return re.sub(r"(://[^\s?]*)\?\S*=[^\s'\"]*", r"\1", text)
