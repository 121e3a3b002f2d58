"""/v1/responses, through OpenAI's own client, whose types validate the replies."""

import openai
import pytest
from live_server import QUESTION, live_server
from openai.types.responses import Response
from scripted import reciting

from sai.serving.batches import SearchBatch


def test_a_response_answers_as_generate_does_and_can_be_sent_back(client, model, tokenizer):
    options = {"model": "tiny", "instructions": "ngắn", "max_output_tokens": 6}
    reply = client.responses.create(input="Hà Nội là gì?", **options)
    Response.model_validate(reply.to_dict(), strict=True)
    expected = model.generate(QUESTION, tokenizer, 6, system="ngắn", details=True)
    assert reply.output_text == expected.text
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (expected.prompt_tokens, 6)

    follow_up = {"role": "user", "content": [{"type": "input_text", "text": "Còn Huế?"}]}
    idle = {"tools": [{"type": "web_search"}], "text": {"format": {"type": "text"}}, "store": True}
    second = client.responses.create(input=[*QUESTION, *reply.output, follow_up], **options, **idle)
    chat = [*QUESTION, {"role": "assistant", "content": expected.text}, follow_up]
    assert second.output_text == model.generate(chat, tokenizer, 6, system="ngắn")


def test_a_stream_has_every_event_in_order(tokenizer):
    text = "hà nội là thủ đô"
    with live_server(reciting(text, tokenizer), tokenizer) as server, server.client() as client:
        options = {"model": "tiny", "input": "Hà Nội là gì?", "extra_body": {"beam_size": 1}}
        events = list(client.responses.create(stream=True, **options))
        with client.responses.stream(**options) as stream:
            assert stream.get_final_response().output_text == text
    for number, event in enumerate(events):
        assert type(event).model_validate(event.to_dict(), strict=True).sequence_number == number
    assert "".join(event.delta for event in events[4:-4]) == text
    assert [event.type.removeprefix("response.") for event in events[:4] + events[-4:]] == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]


def test_a_failure_in_a_stream_raises_in_the_client(client, monkeypatch):
    monkeypatch.setattr(SearchBatch, "step", lambda _: 1 / 0)
    with pytest.raises(openai.APIError, match="the server failed"):
        list(client.responses.create(model="tiny", input="xin chào", stream=True))
