"""The routes."""

import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.exceptions import HTTPException

from ..accents import Restorer
from ..faq import is_bot
from ..protocols import LanguageModel, Tokenizer
from .answers import Answerer, SearchAnswerer, refuse_threshold
from .engine import Engine
from .errors import CODES, DecodingError, describe_failure, error_response
from .gate import Access, Gate
from .jobs import SteppedJob
from .replies import ChatReply, CompletionReply, Reply
from .request import (
    CompletionRequest,
    read_accent_text,
    read_chat_completion,
    read_completion,
    read_response,
)
from .responses import ResponseReply
from .taught import TaughtAnswerer

ACCENT_BEAMS = 32  # few enough that other requests' steps are not kept waiting

# Each route that answers with the model: how to read its request, and how to write its reply.
COMPLETION_ROUTES = {
    "/v1/chat/completions": (read_chat_completion, ChatReply),
    "/v1/completions": (read_completion, CompletionReply),
    "/v1/responses": (read_response, ResponseReply),
}
STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}

PAGE = Path(__file__).with_name("page")
PAGE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_app(
    model: LanguageModel,
    tokenizer: Tokenizer,
    name: str,
    access: Access | None = None,
    threshold: float | None = None,
) -> FastAPI:
    """The ASGI application for one model, which clients will know as `name`.

    `threshold` replaces a taught bot's own, for requests that give none.
    """
    app, engine = _create_shell(access or Access()), Engine(model)
    answerer = _choose_answerer(engine, model, tokenizer, threshold)
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "sai"}
    card |= answerer.card
    # It is built at its first use, because not every model can restore accents.
    restorer = cache(partial(Restorer, model, tokenizer))

    @app.get("/health")
    async def health() -> Response:
        load = {"running": len(engine.running), "waiting": engine.waiting, "steps": engine.steps}
        return JSONResponse({"status": "ok", **load})

    @app.get("/v1/models")
    async def models() -> Response:
        return JSONResponse({"object": "list", "data": [card]})

    @app.get("/v1/models/{wanted:path}")
    async def one_model(wanted: str) -> Response:
        if wanted != name:
            raise HTTPException(404, f"this server has only the model {name}")
        return JSONResponse(card)

    async def complete(
        read: Callable[[bytes], CompletionRequest],
        create_reply: Callable[[CompletionRequest, str], Reply],
        http: Request,
    ) -> Response:
        request = read(http.state.body)
        events = await answerer.answer(request, http.state.ended)
        reply = create_reply(request, name)
        if request.stream:
            return StreamingResponse(reply.stream(events), 200, STREAM_HEADERS, "text/event-stream")
        return JSONResponse(await reply.whole(events))

    for path, (read, create_reply) in COMPLETION_ROUTES.items():
        app.add_route(path, partial(complete, read, create_reply), ["POST"])

    @app.post("/accents")
    async def accents(http: Request) -> Response:
        if is_bot(model):
            raise ValueError("a taught bot cannot restore accents; serve a language model for that")
        steps = restorer().steps([read_accent_text(http.state.body)], ACCENT_BEAMS)
        [restored] = await engine.result(partial(SteppedJob, steps=steps), http.state.ended)
        return JSONResponse({"text": restored})

    return app


def _choose_answerer(
    engine: Engine, model: LanguageModel, tokenizer: Tokenizer, threshold: float | None
) -> Answerer:
    if is_bot(model):
        return TaughtAnswerer(engine, model, tokenizer, threshold)
    refuse_threshold(threshold)
    return SearchAnswerer(engine, model, tokenizer)


def _create_shell(access: Access) -> FastAPI:
    """An application with the parts that need no model: the gate, the errors and the page."""
    app = FastAPI(openapi_url=None)
    app.add_middleware(Gate, access=access)
    if access.origins:
        app.add_middleware(
            CORSMiddleware, allow_origins=access.origins, allow_methods=["*"], allow_headers=["*"]
        )
    for kind in (HTTPException, ValueError, DecodingError, Exception):
        app.add_exception_handler(kind, _explain)
    for suffix, media_type in PAGE_TYPES.items():
        for file in PAGE.glob(f"*{suffix}"):
            path = "/" + file.name.removeprefix("index.html")
            app.add_route(path, partial(_page_file, file.read_bytes(), media_type))
    return app


async def _explain(http: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{http.method} {http.url.path[:80]}: {error.detail}"
        return error_response(error.status_code, message, error.headers)
    if isinstance(error, ValueError):
        # The message repeats the code, because LangChain looks for it there.
        code = CODES.get(type(error))
        return error_response(400, f"{error} ({code})" if code else str(error), code=code)
    return error_response(500, describe_failure(error))


async def _page_file(content: bytes, media_type: str, _: Request) -> Response:
    return Response(content, 200, PAGE_HEADERS, media_type)
