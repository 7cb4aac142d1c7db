"""Exceptions for invalid user input."""

from pydantic import ValidationError


class InputError(Exception):
    """A file, option or setting is invalid. The message is one line that names the cause."""


class BadFrame(InputError):
    """One frame is invalid. Processing can continue with the next frame."""


def format_validation_error(error: ValidationError) -> str:
    """Format the first pydantic error as a clause that names the field and its value."""
    details = error.errors()[0]
    field_name = ".".join(map(str, details["loc"]))
    if details["type"] == "extra_forbidden":
        return f"{field_name} is not a known name"
    if details["type"] == "missing":
        return f"{field_name} is missing"
    reason = details["msg"].removeprefix("Value error, ")
    reason = reason[0].lower() + reason[1:]
    return f"{field_name} is {details['input']!r}, but {reason}" if field_name else reason
