"""Errors in the shape of OpenAI's API."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi.responses import JSONResponse

from ..generate_prompt import PromptTooLong

ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}


class TextTooLong(ValueError):
    """A text is over one of the server's own limits."""


class DecodingError(Exception):
    """The model failed, through no fault of the request's."""


# OpenAI's codes. Clients, and our page, use them to tell that a shorter text would succeed.
CODES = {PromptTooLong: "context_length_exceeded", TextTooLong: "string_above_max_length"}


def error_object(status: int, message: str, code: str | None = None) -> dict[str, Any]:
    kind = ERROR_TYPES.get(status, "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def error_response(
    status: int, message: str, headers: Mapping[str, str] | None = None, code: str | None = None
) -> JSONResponse:
    return JSONResponse(error_object(status, message, code), status, headers)


def describe_failure(error: Exception) -> str:
    """Log a failure of the server's own, and say what the client may know of it."""
    logging.getLogger(__name__).error("a request failed", exc_info=error)
    cause = error.__cause__ if isinstance(error, DecodingError) else error
    return f"the server failed with {type(cause).__name__}; its log has the details"
