"""A taught bot behind each route. The oracle is the FAQ itself."""

from dataclasses import asdict

import openai
import pytest
from live_server import CHAT, live_server

from sai.serving.app import create_app

# The client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:^deprecated$:DeprecationWarning")

GARBLING = {"max_new_tokens": 2, "stop": [".", "\n"], "temperature": 99, "penalty": 100}


@pytest.fixture(scope="module")
def server(bot, tokenizer):
    with live_server(bot, tokenizer) as running:
        yield running


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("options", [{}, GARBLING, {"beam_size": 9, "no_repeat_ngram": 1}])
def test_every_route_gives_the_exact_answer_whatever_the_options(client, bot, options):
    first, second, *_ = bot.faq.rows
    [question], shared = first.questions, {"model": "bot", "extra_body": options}
    chat = [user(second.questions[0]), {"role": "assistant", "content": second.answer}]
    chat.append(user(question))
    create_chat, complete = client.chat.completions.create, client.completions.create

    whole = create_chat(messages=chat, n=2, logprobs=True, **shared).choices
    assert [(c.message.content, c.finish_reason) for c in whole] == [(first.answer, "stop")] * 2
    chunks = create_chat(messages=chat, stream=True, **shared)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == first.answer

    both = complete(prompt=[question, *second.questions], **shared).choices
    assert [choice.text for choice in both] == [first.answer, second.answer]
    chunks = complete(prompt=question, stream=True, **shared)
    assert "".join(chunk.choices[0].text for chunk in chunks) == first.answer

    assert client.responses.create(input=chat, **shared).output_text == first.answer
    events = client.responses.create(input=question, stream=True, **shared)
    assert "".join(getattr(event, "delta", "") for event in events) == first.answer


@pytest.mark.parametrize(("threshold", "kind"), [(0, "answer"), (1, "suggestions")])
def test_details_give_the_candidates_and_a_request_moves_the_threshold(
    server, bot, threshold, kind
):
    question, fields = "phí giao hàng bao nhiêu tiền", {"details": True, "threshold": threshold}
    expected = bot.reply(question, threshold)
    [choice] = server.call(CHAT, {"messages": [user(question)], **fields}).data["choices"]
    assert choice["message"]["content"] == expected.text
    for details in (choice, server.call("/v1/responses", {"input": question, **fields}).data):
        assert (details["kind"], tuple(details["suggestions"])) == (kind, expected.suggestions)
        assert details["candidates"] == list(map(asdict, expected.candidates))


def test_what_a_bot_cannot_do_is_refused_by_name(server, client, model, tokenizer):
    assert "taught bot" in server.call("/accents", {"text": "toi"}).data["error"]["message"]
    with pytest.raises(openai.BadRequestError, match="cannot score"):
        client.completions.create(model="bot", prompt="a", echo=True, max_tokens=0, logprobs=1)
    with pytest.raises(openai.BadRequestError, match="empty"):
        client.responses.create(model="bot", input=" ", stream=True)
    with pytest.raises(ValueError, match="sai teach"):
        create_app(model, tokenizer, "tiny", threshold=0.5)
