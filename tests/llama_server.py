"""The real llama.cpp, as a server on a free loopback port."""

import json
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from http.client import HTTPConnection


@contextmanager
def llama_server(gguf_file):
    """Yield `post(route, **body)`, which returns the server's JSON. With no body it is a GET."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def request(method, route, body=None):
        connection = HTTPConnection("127.0.0.1", port, timeout=120)
        try:
            connection.request(method, route, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()

    def post(route, **body):
        status, reply = request("POST", route, json.dumps(body)) if body else request("GET", route)
        assert status == 200, reply
        return reply

    def ready():
        try:
            return request("GET", "/health")[0] == 200
        except ConnectionError:
            return False

    command = ["llama-server", "-m", gguf_file, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--threads", "1", "--parallel", "1", "--offline"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not ready():
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"llama-server did not start: {log.read()[-2000:]}")
                time.sleep(0.05)
            yield post
        finally:
            server.kill()


def text_ids(post, text):
    return post("/tokenize", content=text, add_special=True)["tokens"]


def chat_ids(post, messages):
    return text_ids(post, post("/apply-template", messages=messages)["prompt"])
