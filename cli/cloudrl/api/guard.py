"""Makes a function part of the API: checks its arguments, and words its errors for users."""

import contextvars
import errno
import functools
import inspect
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from pydantic import ValidationError, validate_call

from cloudrl.core.errors import CloudrlError, Refused, did_you_mean

PathLike = str | os.PathLike[str]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class FileError(CloudrlError, OSError):
    """The system refused something, such as a write to a full disk."""


def guarded(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wraps an API function. Any context variable that it sets lasts only for the call."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return contextvars.copy_context().run(validate_call(function), *args, **kwargs)
        except ValidationError as error:
            raise Refused(_wrong_argument(function, error)) from None
        except OSError as error:
            if isinstance(error, CloudrlError) or error.errno in (None, errno.EPIPE):
                raise
            raise FileError(_in_words(error)) from error

    return call


def _wrong_argument(function: Callable[..., object], error: ValidationError) -> str:
    problem, parameters = error.errors()[0], inspect.signature(function).parameters
    name = problem["loc"][0]
    if isinstance(name, int):
        positional = [key for key, each in parameters.items() if each.kind <= each.VAR_POSITIONAL]
        name = positional[min(name, len(positional) - 1)] if positional else "its argument"
    if problem["type"] == "unexpected_keyword_argument":
        hint = did_you_mean(name, parameters) or f" It takes {', '.join(parameters)}."
        return f"{function.__name__} has no keyword '{name}'.{hint}"
    return f"{function.__name__}: {name}: {problem['msg'].replace('Input should', 'should')}."


def _in_words(error: OSError) -> str:
    path = os.fsdecode(error.filename) if error.filename else None
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            f"The disk is full{f' at {path}' if path else ''}. "
            "Free some space and run this again; finished runs are safe."
        )
    return f"{error.strerror}: {path}" if path else str(error)
