"""The exception for invalid input, and how errors are shown to the user."""

import traceback


class InputError(ValueError):
    """An invalid setting or file. The command line shows its message, and no traceback."""


USER_ERRORS = (InputError, OSError)


def get_error_message(error: Exception) -> str:
    """Returns the message of `error` without the call stack that gin appends to it."""
    return str(error).split("In call to configurable")[0].strip()


def describe_failure(error: Exception) -> str:
    """Returns a one-line summary, and prints the traceback if `error` is not a user error."""
    if isinstance(error, USER_ERRORS):
        return get_error_message(error)
    traceback.print_exception(error)
    return f"{type(error).__name__}: {' '.join(get_error_message(error).split())[:200]}"
