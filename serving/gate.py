"""What every request passes first: who may ask, how much, and whether they are still there."""

import asyncio
import hmac
import ipaddress
import re
import threading
from dataclasses import dataclass, field

import anyio
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .errors import error_response

MAX_BODY_BYTES = 1_000_000
MAX_BODY_SECONDS = 30
MAX_REQUESTS = 128  # running or waiting

_HOST = re.compile(r"(?:\[([^]]*)\]|([^:]*))(?::\d*)?")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^\s/*?#@]+")


@dataclass(frozen=True)
class Access:
    api_key: str | None = field(default=None, repr=False)
    hosts: tuple[str, ...] = ()  # names of this server, beside localhost and its addresses
    origins: tuple[str, ...] = ()  # of other sites whose pages may call it

    def __post_init__(self) -> None:
        if self.api_key is not None and not re.fullmatch(r"[!-~]+", self.api_key):
            raise ValueError("the API key must be ASCII with no spaces, and not empty")
        object.__setattr__(self, "hosts", tuple(map(_host_name, self.hosts)))
        object.__setattr__(self, "origins", tuple(o.lower().rstrip("/") for o in self.origins))
        for origin in self.origins:
            if not _ORIGIN.fullmatch(origin):
                raise ValueError(f"{origin!r} is not an origin such as http://localhost:3000")

    def check(self, headers: Headers, needs_key: bool) -> None:
        host = headers.get("host", "").lower()
        # The host is checked because a site can point its own name at this address, and its
        # pages would then count as the same origin.
        name = _host_name(host)
        if not (self.api_key or name in ("localhost", *self.hosts) or _is_address(name)):
            raise HTTPException(
                403, f"to be reached as {name!r:.80}, the server needs --allow-host"
            )
        origin, own = headers.get("origin"), (f"http://{host}", f"https://{host}")
        if origin is not None and origin not in (*own, *self.origins):
            raise HTTPException(403, _explain_origin(origin))
        if self.api_key and needs_key:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(key.strip().encode(), self.api_key.encode())
            if scheme.lower() != "bearer" or not matches:
                message = "the API key is missing or wrong; send it as Authorization: Bearer KEY"
                raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


class Gate:
    """Middleware that reads a POST into `state.body`, and sets `state.ended` when it is over."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access = app, access
        self.requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        posts = request.method == "POST"
        route = scope["path"].removeprefix(scope.get("root_path", ""))  # if mounted in another app
        try:
            self.access.check(request.headers, posts or route.startswith("/v1/"))
            if posts:
                request.state.body = await _read_body(request)
                if self.requests >= MAX_REQUESTS:
                    message = f"the server is busy with {MAX_REQUESTS} requests; try again soon"
                    raise HTTPException(429, message, {"Retry-After": "1"})
        except HTTPException as refusal:
            response = error_response(refusal.status_code, refusal.detail, refusal.headers)
            return await response(scope, receive, send)
        except ClientDisconnect:
            return None
        if posts:
            return await self._serve_while_connected(request, send)
        return await self.app(scope, receive, send)

    async def _serve_while_connected(self, request: Request, send: Send) -> None:
        async def nothing_more() -> Message:
            await anyio.sleep_forever()
            return {}

        async def serve() -> None:
            await self.app(request.scope, nothing_more, send)
            tasks.cancel_scope.cancel()

        request.state.ended = threading.Event()
        self.requests += 1
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(serve)
                await request.receive()  # After the body, only a disconnection can come.
                tasks.cancel_scope.cancel()
        except asyncio.CancelledError:
            pass  # The server is stopping, which needs no traceback.
        finally:
            request.state.ended.set()
            self.requests -= 1


async def _read_body(request: Request) -> bytes:
    # Any page may post a form or plain text to any address, but JSON only with our consent.
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json":
        raise HTTPException(415, "send the body with Content-Type: application/json")
    too_large = HTTPException(413, f"the body is over the limit of {MAX_BODY_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    with anyio.move_on_after(MAX_BODY_SECONDS):
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
        return bytes(body)
    message = f"the body did not arrive in {MAX_BODY_SECONDS} seconds"
    raise HTTPException(408, message, {"Connection": "close"})


def _explain_origin(origin: str) -> str:
    if _ORIGIN.fullmatch(origin):
        return f"to serve {origin!r:.80}, the server needs --allow-origin"
    return (
        f"the origin {origin!r:.80} cannot be allowed, because any site can send it; if your page "
        "is a file, serve it with `python -m http.server 3000` and open http://localhost:3000, "
        "then start this server with --allow-origin http://localhost:3000"
    )


def _host_name(host: str) -> str:
    match = _HOST.fullmatch(host.lower())
    return (match[1] or match[2] or "") if match else host


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
