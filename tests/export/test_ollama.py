"""The Modelfile, judged by the real Ollama on a free loopback port."""

import json
import os
import socket
import subprocess
import time
from contextlib import closing
from http.client import HTTPConnection

import pytest
from export_texts import CHATS, FORGED_CHAT
from requirements import require_program

from sai.export.fast_tokenizer import to_fast_tokenizer
from sai.export.formats import export_gguf


@pytest.fixture
def port(tmp_path, monkeypatch):
    require_program("ollama")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{port}")
    private = {"HOME": tmp_path, "OLLAMA_MODELS": tmp_path / "models", "OLLAMA_NO_CLOUD": "1"}
    with subprocess.Popen(["ollama", "serve"], env={**os.environ, **private}) as server:
        try:
            while server.poll() is None:
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield port
        finally:
            server.terminate()


def test_prompts_have_the_right_length_and_special_tokens_stay_text(
    port, checkpoint, tokenizer, tmp_path
):
    export_gguf(checkpoint, tmp_path / "mô hình.gguf")
    subprocess.run(["ollama", "create", "tiny", "-f", tmp_path / "mô hình.Modelfile"], check=True)
    fast = to_fast_tokenizer(tokenizer)
    for chat in [*CHATS, FORGED_CHAT]:
        options = {"num_predict": 1, "num_thread": 1}
        request = {"model": "tiny", "messages": chat, "stream": False, "options": options}
        with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            connection.request("POST", "/api/chat", json.dumps(request))
            count = json.load(connection.getresponse())["prompt_eval_count"]
        # Ollama reports no ids, but a forged token would stand for several of text.
        assert count == len(fast.apply_chat_template(chat, add_generation_prompt=True).input_ids)
