"""The real server, on a free loopback port, in a thread of the test process."""

import http.client
import json
import threading
import time
from contextlib import closing, contextmanager

import openai

from sai.serving.app import create_app
from sai.serving.batches import SearchBatch
from sai.serving.listener import create_server, listen

CHAT = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "Hà Nội là gì?"}]


class Server:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def client(self, key="none"):
        http = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key=key, max_retries=0, http_client=http
        )

    def send(self, path, body=None, headers=(), method=None):
        """Send a request, and return its connection without waiting for the reply."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        method = method or ("GET" if body is None else "POST")
        connection.request(
            method, path, data, {"Content-Type": "application/json", **dict(headers)}
        )
        return connection

    def call(self, *arguments, **options):
        """The response, with its `data` read and, if it is JSON, parsed."""
        with closing(self.send(*arguments, **options)) as connection:
            response = connection.getresponse()
            response.data = response.read()
        if response.getheader("content-type") == "application/json":
            response.data = json.loads(response.data)
        return response

    def health(self):
        return self.call("/health").data

    def wait_for(self, **load):
        wait_until(lambda: self.health().items() >= load.items())


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


@contextmanager
def live_server(model, tokenizer, access=None, name="tiny", port=0, **options):
    with listen("127.0.0.1", port) as listener:
        server = create_server(create_app(model, tokenizer, name, access, **options))
        server.config.timeout_graceful_shutdown = 0.1
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield Server(listener.getsockname()[1])
        finally:
            server.should_exit = True
            thread.join()


def slow_down(monkeypatch, kind=SearchBatch, seconds=0.02):
    """Make each step take a while, so that a long answer is surely still running."""
    step = kind.step
    monkeypatch.setattr(kind, "step", lambda batch: (time.sleep(seconds), step(batch)))
