"""`sai chat`, through a pipe and on a real terminal."""

import io
import os
import select
import signal
import subprocess
import sys

import pytest
from models import tiny_model

from sai.cli import main
from sai.cli.chat import Conversation

ON_A_TERMINAL = """
import fcntl, signal, sys, termios
from sai.cli import main

fcntl.ioctl(0, termios.TIOCSCTTY, 0)  # so that Ctrl-C becomes a signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
sys.exit(main())
"""
CTRL_C, LEFT, UP = b"\x03", b"\x1b[D", b"\x1b[A"


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture(scope="module")
def model():
    return tiny_model(max_seq_len=40_000)


@pytest.fixture(scope="module")
def command(tmp_path_factory, model, tokenizer):
    folder = tmp_path_factory.mktemp("model")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return ["chat", "--model", str(folder), "--device", "cpu"]


def test_a_chat_remembers_until_it_starts_over(command, model, tokenizer, monkeypatch, capsys):
    def answer(*messages):
        return model.generate(list(messages), tokenizer, system="ngắn", max_new_tokens=5)

    first = answer(user("một"))
    second = answer(user("một"), {"role": "model", "content": first}, user("hai"))
    assert second != answer(user("hai"))
    lines = "một\n\nhai\n/new\nhai\n/exit\nba\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    assert main([*command, "--system", "ngắn", "--max-new-tokens", "5"]) == 0
    assert capsys.readouterr().out == f"{first}\n{second}\n{answer(user('hai'))}\n"


def test_an_interrupted_answer_is_remembered_as_shown(model, tokenizer, monkeypatch):
    shown = []

    def interrupt(piece):
        shown.append(piece)
        if len(shown) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("sai.cli.chat.show", interrupt)
    options = {"beam_size": 1, "max_new_tokens": 5}
    conversation = Conversation(model, tokenizer, options)
    with pytest.raises(KeyboardInterrupt):
        conversation.take("một")
    chat = [user("một"), {"role": "model", "content": "".join(shown)}, user("hai")]
    conversation.take("hai")
    assert "".join(shown[2:]) == model.generate(chat, tokenizer, **options) + "\n"


def test_an_endless_chat_stays_within_the_limits(model, tokenizer, monkeypatch):
    monkeypatch.setattr("sai.cli.chat.MAX_MESSAGES", 8)
    conversation = Conversation(model, tokenizer, {"max_new_tokens": 2})
    for line in "abcd":
        conversation.take(line)
    assert conversation.history[::2] == [user("c"), user("d")]


def test_a_kill_ends_the_chat_and_not_just_the_answer(command, monkeypatch):
    keys = iter([lambda: signal.raise_signal(signal.SIGTERM), lambda: "/exit"])
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda *_: next(keys)())
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as in a program
    try:
        with pytest.raises(SystemExit, match="143"):
            main(command)
    finally:
        signal.signal(signal.SIGTERM, handler)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX terminal")
def test_ctrl_c_and_line_editing_on_a_terminal(command, model, tokenizer):
    keyboard, terminal = os.openpty()
    endless = ["--beam-size=1", "--min-new-tokens=30000", "--max-new-tokens=30000"]
    process = subprocess.Popen(
        [sys.executable, "-c", ON_A_TERMINAL, *command, *endless],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
        env=os.environ | {"TERM": "xterm", "INPUTRC": os.devnull, "PYTHONUTF8": "1"},
    )
    os.close(terminal)

    def press(keys, until):
        os.write(keyboard, keys)
        screen = b""
        while until.encode() not in screen:
            assert select.select([keyboard], [], [], 180)[0], screen
            screen += os.read(keyboard, 4096)
        assert b"Traceback" not in screen

    start = model.generate("xin chao", tokenizer, beam_size=1, max_new_tokens=4)
    try:
        press(b"", until="\n> ")
        press(b"xin cho" + LEFT + b"a\r", until=start)
        press(CTRL_C, until="\n> ")
        press(b"/new\r", until="\n> ")
        press(UP + UP + b"\r", until=start)
        press(CTRL_C, until="\n> ")
        os.write(keyboard, b"\x04")
        assert process.wait(60) == 0
    finally:
        process.kill()
        os.close(keyboard)
