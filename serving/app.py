"""The routes, and the server that runs them."""

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.exceptions import HTTPException

from ..accents import Restorer
from ..generate import TextSearch
from .batches import Job, SearchJob, SteppedJob
from .engine import Engine
from .fields import Order, read_order, read_text
from .gate import Access, Gate
from .replies import DecodingError, Events, Reply, describe_failure, error_response

ACCENT_BEAMS = 32  # few enough that other requests' steps are not kept waiting

PAGE = Path(__file__).with_name("page")
PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_app(model: Any, tokenizer: Any, name: str, access: Access | None = None) -> FastAPI:
    """The ASGI application for one model, which clients will know as `name`."""
    access = access or Access()
    engine, card = Engine(model), _model_card(name)
    restorer = cache(partial(Restorer, model, tokenizer))  # not every tokenizer can have one
    # A Rust tokenizer keeps one call's `split_special_tokens` where another thread's would see it.
    tokenizing = threading.Lock()

    app = FastAPI(openapi_url=None)
    app.add_middleware(Gate, access=access)
    if access.origins:
        app.add_middleware(
            CORSMiddleware, allow_origins=access.origins, allow_methods=["*"], allow_headers=["*"]
        )
    for kind in (HTTPException, ValueError, DecodingError, Exception):
        app.add_exception_handler(kind, _explain)
    for path, (file, media_type) in PAGE_FILES.items():
        app.add_route(path, partial(_page_file, (PAGE / file).read_bytes(), media_type))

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

    def prepare(body: bytes, is_chat: bool) -> tuple[Order, list[TextSearch]]:
        with tokenizing:
            order = read_order(body, is_chat, model, tokenizer)
        return order, [
            TextSearch(model, tokenizer, [ids], options, trim=is_chat)
            for ids, options in order.searches
        ]

    async def complete(request: Request, is_chat: bool) -> Response:
        order, searches = await run_in_threadpool(prepare, request.state.body, is_chat)
        job = partial(SearchJob, order.options.beams, streams=order.stream)
        events = _run(engine, request, [partial(job, search=search) for search in searches])
        reply = Reply(order, name)
        if not order.stream:
            return JSONResponse(await reply.whole(events))
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(reply.stream(events), 200, headers, "text/event-stream")

    app.add_route("/v1/chat/completions", partial(complete, is_chat=True), ["POST"])
    app.add_route("/v1/completions", partial(complete, is_chat=False), ["POST"])

    @app.post("/accents")
    async def accents(request: Request) -> Response:
        steps = restorer().steps([read_text(request.state.body)], ACCENT_BEAMS)
        job = partial(SteppedJob, ACCENT_BEAMS, steps=steps)
        [(_, [restored])] = [event async for event in _run(engine, request, [job])]
        return JSONResponse({"text": restored})

    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        listener = socket.create_server(address, family=family, backlog=1024)
    except OSError as error:
        raise OSError(
            f"cannot listen on {host}, port {port}: {error.strerror}; try another --port or --host"
        ) from None
    # Or a small piece of a stream waits 40 ms for the last one to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_server(app: FastAPI) -> uvicorn.Server:
    """Start it with `run([listener])`. It has no access log, as an address can hold a prompt."""
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=3
    )
    return uvicorn.Server(config)


async def _run(engine: Engine, request: Request, jobs: Sequence[Callable[..., Job]]) -> Events:
    loop = asyncio.get_running_loop()
    events: asyncio.Queue[tuple[int, Any]] = asyncio.Queue()

    def report(index: int, event: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(events.put_nowait, (index, event))

    for index, job in enumerate(jobs):
        engine.submit(job(report=partial(report, index), abandoned=request.state.ended))
    unfinished = len(jobs)
    while unfinished:
        index, event = await events.get()
        if isinstance(event, Exception):
            raise DecodingError from event
        unfinished -= not isinstance(event, str)
        yield index, event


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{request.method} {request.url.path[:80]}: {error.detail}"
        return error_response(error.status_code, message, error.headers)
    if isinstance(error, ValueError):
        return error_response(400, str(error))
    return error_response(500, describe_failure(error))


async def _page_file(content: bytes, media_type: str, _: Request) -> Response:
    return Response(content, 200, PAGE_HEADERS, media_type)


def _model_card(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": int(time.time()), "owned_by": "sai"}
