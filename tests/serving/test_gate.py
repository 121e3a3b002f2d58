"""Who may use the server, its limits, and clients that go away."""

import gc
import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.testclient import TestClient
from live_server import CHAT, QUESTION, Server, live_server, slow_down, wait_until

from sai.cli import main
from sai.cli.serve import _url
from sai.decoder import Decoder
from sai.serving import gate
from sai.serving.app import create_app
from sai.serving.gate import MAX_BODY_BYTES, Access
from sai.serving.jobs import Job

SHORT = {"messages": QUESTION, "max_tokens": 2}
LONG = {"messages": QUESTION, "max_tokens": 2000, "min_new_tokens": 2000}
SITE = "http://site.example"  # only ever a header's value


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Origin": SITE}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "site.example", "Origin": SITE}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_other_sites_cannot_use_it_by_default(server, headers, status):
    response = server.call(CHAT, SHORT, headers)
    assert (response.status, "error" in response.data) == (status, status != 200)
    assert response.getheader("access-control-allow-origin") is None


def test_the_advice_for_a_page_opened_from_a_file_can_be_followed(server):
    message = server.call(CHAT, SHORT, {"Origin": "null"}).data["error"]["message"]
    [advised] = re.findall(r"--allow-origin (\S+)", message)
    assert Access(origins=(advised,)).origins == ("http://localhost:3000",)


def test_only_named_sites_and_hosts_are_let_in(model, tokenizer):
    with live_server(model, tokenizer, Access(None, ("SAI.example",), (SITE + "/",))) as server:
        asking = {"Access-Control-Request-Method": "POST", "Origin": SITE}
        for response in (
            server.call(CHAT, None, asking, method="OPTIONS"),
            server.call(CHAT, SHORT, {"Origin": SITE, "Host": "sai.example:8000"}),
        ):
            assert (response.status, response.headers["access-control-allow-origin"]) == (200, SITE)
        assert server.call(CHAT, SHORT, {"Origin": "http://other.example"}).status == 403


def test_the_key_guards_all_but_the_page_and_health(model, tokenizer, capfd):
    with live_server(model, tokenizer, Access("s3cret")) as server:
        assert [server.call(path).status for path in ("/", "/page.js", "/health")] == [200] * 3
        for path in (CHAT, "/v1/completions", "/v1/responses", "/accents"):
            assert server.call(path, SHORT).status == 401
        assert server.call("/v1/models", headers={"Authorization": "Bearer é"}).status == 401
        with pytest.raises(openai.AuthenticationError):
            server.client("s3cre").models.list()
        assert server.client("s3cret").chat.completions.create(model="tiny", **SHORT).choices
    assert capfd.readouterr() == ("", "")  # so no prompt was logged


def test_mounted_in_another_app_it_answers_and_keeps_its_guard(model, tokenizer):
    """A mounted application hears of no start-up."""
    site = FastAPI()
    site.mount("/sai", create_app(model, tokenizer, "tiny", Access("s3cret")))
    client = TestClient(site)
    assert client.get("/sai/v1/models").status_code == 401
    reply = client.post("/sai" + CHAT, json=SHORT, headers={"Authorization": "Bearer s3cret"})
    assert reply.json()["choices"][0]["message"]["content"] == model.generate(
        QUESTION, tokenizer, 2
    )


def test_a_large_or_stalled_body_is_refused(server, monkeypatch):
    announced = server.call(CHAT, b"", {"Content-Length": str(10**10)})
    chunked = server.call(CHAT, iter([b" " * MAX_BODY_BYTES, b"{}"]))
    assert (announced.status, chunked.status) == (413, 413)
    assert "1,000,000 bytes" in chunked.data["error"]["message"]
    monkeypatch.setattr(gate, "MAX_BODY_SECONDS", 0.05)
    assert server.call(CHAT, b"{", {"Content-Length": "2"}).status == 408


def test_a_full_queue_is_refused_until_it_has_room(server, monkeypatch):
    monkeypatch.setattr(gate, "MAX_REQUESTS", 2)
    slow_down(monkeypatch)
    with closing(server.send(CHAT, LONG)), closing(server.send(CHAT, LONG)):
        server.wait_for(running=2)
        with pytest.raises(openai.RateLimitError):
            server.client().chat.completions.create(model="tiny", **SHORT)
    server.wait_for(running=0)
    assert server.call(CHAT, SHORT).status == 200


@pytest.mark.parametrize(
    ("path", "body"),
    [(CHAT, LONG), (CHAT, LONG | {"stream": True}), ("/accents", {"text": "ba " * 16_000})],
    ids=["whole", "stream", "accents"],
)
def test_a_client_that_leaves_stops_costing_steps(server, monkeypatch, path, body):
    slow_down(monkeypatch)
    before = server.health()["steps"]
    with closing(server.send(path, body)):
        server.wait_for(running=1)
    server.wait_for(running=0, waiting=0)
    assert server.health()["steps"] - before < 1000  # finishing takes 2,000 or more


def test_nothing_is_left_of_good_bad_and_abandoned_requests(server, capfd):
    def request(seed):
        rng = random.Random(seed)
        options = {"stream": rng.random() < 0.5, "beam_size": rng.choice([1, 2])}
        if seed % 4 == 0:
            assert server.call(CHAT, SHORT | options).status == 200
        elif seed % 4 == 1:
            assert server.call(CHAT, SHORT | {"n": -seed}).status == 400
        elif seed % 4 == 2:
            server.send(CHAT, b"{", {"Content-Length": "99"}).close()
        else:
            with closing(server.send(CHAT, LONG | options)) as connection:
                if options["stream"]:
                    connection.getresponse().close()

    def nothing_left():
        gc.collect()
        return not any(issubclass(type(each), Job | Decoder) for each in gc.get_objects())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(request, range(200)))
    server.wait_for(running=0, waiting=0)
    wait_until(nothing_left)
    assert server.call(CHAT, SHORT).status == 200
    assert capfd.readouterr().err == ""


def test_the_command_serves_the_starter_on_loopback(monkeypatch, capsys):
    run, seen = uvicorn.Server.run, {}

    def visit_and_stop(self, sockets):
        seen["host"], port = sockets[0].getsockname()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run, self, sockets)
            try:
                seen["models"] = Server(port).client("from-env").models.list().data
                seen["status"] = Server(port).call("/v1/models").status
            finally:
                self.should_exit = True

    monkeypatch.setattr(uvicorn.Server, "run", visit_and_stop)
    monkeypatch.setenv("SAI_API_KEY", "from-env")
    assert main(["serve", "--port", "0"]) == 0
    assert (seen["host"], seen["models"][0].id, seen["status"]) == ("127.0.0.1", "sai-starter", 401)
    assert "http://127.0.0.1:" in capsys.readouterr().out


def test_the_printed_address_opens_in_a_browser():
    urls = [_url(address, 80) for address in ("0.0.0.0", "::", "::1")]
    assert urls == ["http://localhost:80", "http://localhost:80", "http://[::1]:80"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "cannot listen"), (["--api-key", ""], "not empty"), (["--allow-origin", "*"], "origin")],
)
def test_the_command_refuses_bad_settings(server, capsys, arguments, cause):
    assert main(["serve", "--port", str(server.port), *arguments]) == 1
    assert cause in capsys.readouterr().err
