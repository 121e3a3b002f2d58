"""`sai serve`: an OpenAI-compatible API and a chat page."""

import ipaddress
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from ..faq import is_bot
from .arguments import Device, Int8, Model, load_model, slow_imports


def serve(
    model: Model = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    host: Annotated[str, Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    api_key: Annotated[
        str | None, Option(help="Require this key. Default: the variable SAI_API_KEY.")
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A host name by which clients reach the server. Repeatable."),
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        Option(metavar="URL", help="A site whose pages may call the server. Repeatable."),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(min=0, max=1, help="The confidence that a taught bot needs in order to answer."),
    ] = None,
    device: Device = None,
    int8: Int8 = False,
) -> None:
    """Serve a model through OpenAI's API, with a chat page."""
    with slow_imports():
        from ..serving.app import create_app
        from ..serving.gate import Access
        from ..serving.listener import create_server, listen

    key = os.environ.get("SAI_API_KEY") if api_key is None else api_key
    access = Access(key, (host, *(allow_host or ())), tuple(allow_origin or ()))
    with listen(host, port) as listener:
        network, tokenizer = load_model(model, device, int8)
        # This compiles the kernels. It is plain text, since a model may have no chat template.
        network.generate("xin chào", tokenizer, max_new_tokens=2, continue_text=not is_bot(network))
        server = create_server(create_app(network, tokenizer, _name(model), access, threshold))

        address, port = listener.getsockname()[:2]
        url = _url(address, port)
        print(f"Chat at {url}/ or call the API at {url}/v1. Ctrl-C stops it.", flush=True)
        if key is None and not ipaddress.ip_address(address).is_loopback:
            print("Anyone who can reach this address may use it: see --api-key.", file=sys.stderr)
        server.run([listener])


def _url(address: str, port: int) -> str:
    if ipaddress.ip_address(address).is_unspecified:  # browsers refuse 0.0.0.0
        address = "localhost"
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def _name(model: str | None) -> str:
    """A Hub id, or a folder's name without its path."""
    if model is None:
        return "sai-starter"
    folder = Path(model).expanduser()
    return folder.resolve().name if folder.is_dir() else model
