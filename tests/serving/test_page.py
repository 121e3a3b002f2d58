"""The page, in a real Chromium."""

import json

import pytest
from browser import chromium
from live_server import live_server, slow_down
from playwright.sync_api import expect
from requirements import require_program

from sai.accents import restore_accents
from sai.serving.gate import Access

MARKUP = '<img src=x onerror="document.title=1"><b>đậm</b>'

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    require_program("chromium")
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, server):
    """The page on a phone. It must raise no error, and fetch from nowhere else."""
    page = browser.new_page(viewport={"width": 360, "height": 640}, has_touch=True)
    errors, page.sent = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: page.sent.append(request))
    page.goto(server.url)
    expect(page.locator("#model")).to_have_text("tiny")
    yield page
    page.close()
    assert errors == []
    assert all(request.url.startswith("http://127.0.0.1:") for request in page.sent)


def posts(page):
    return [request.post_data_json for request in page.sent if request.method == "POST"]


def configure(page, **settings):
    page.get_by_text("Cài đặt").click()
    for name, value in settings.items():
        page.fill(f"[name={name}]", str(value))


def send(page, question):
    page.fill("#question", question)
    page.keyboard.press("Enter")


def ask(page, question):
    send(page, question)
    expect(page.locator("#send")).to_be_enabled()
    return page.locator(".assistant").last


def test_a_chat_has_turns_settings_and_other_beams(page, model, tokenizer):
    configure(page, beam_size=3, max_tokens=8)
    page.fill("#system", "ngắn thôi")
    messages = [{"role": "system", "content": "ngắn thôi"}]
    for question in ("Hà Nội là gì?", "Còn Huế?"):
        messages.append({"role": "user", "content": question})
        expected = model.generate(messages, tokenizer, 8, 3, details=True)
        answer = ask(page, question)
        assert answer.locator("p").text_content() == expected.text
        assert posts(page)[-1]["messages"] == messages
        messages.append({"role": "assistant", "content": expected.text})
    answer.get_by_text("2 phương án khác").click()
    others = [f"{beam.score:.3f}{beam.text}" for beam in expected.best[1:]]
    assert answer.locator("li").all_text_contents() == others

    page.get_by_role("button", name="Xóa hội thoại").tap()
    expect(page.locator("#log > *")).to_have_count(0)
    ask(page, "xin chào")
    assert len(posts(page)[-1]["messages"]) == 2


def test_stop_keeps_what_was_streamed_and_clear_drops_it(page, server, monkeypatch):
    slow_down(monkeypatch)
    configure(page, beam_size=1, max_tokens=2000)
    for button, kept in (("Dừng", 2), ("Xóa hội thoại", 0)):
        send(page, "xin chào")
        expect(page.locator("[aria-busy] p")).not_to_be_empty()
        page.get_by_role("button", name=button).click()
        server.wait_for(running=0)
        expect(page.locator("#send")).to_be_enabled()
        expect(page.locator("#log > *")).to_have_count(kept)
        expect(page.get_by_text("Đã dừng")).to_have_count(kept // 2)
    assert [len(post["messages"]) for post in posts(page)] == [1, 3]


def test_enter_does_not_send_during_composition_or_with_shift(page):
    configure(page, max_tokens=2)
    page.focus("#question")
    input_method = page.context.new_cdp_session(page)
    composition = {"text": "việ", "selectionStart": 3, "selectionEnd": 3}
    input_method.send("Input.imeSetComposition", composition)
    input_method.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    input_method.send("Input.insertText", {"text": "việt"})
    as_in_safari = {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229}
    input_method.send("Input.dispatchKeyEvent", as_in_safari)
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("nam\n")
    expect(page.locator(".assistant summary")).to_be_visible()
    assert [post["messages"][0]["content"] for post in posts(page)] == ["việt\nnam"]


def test_markup_stays_text_and_long_words_fit_a_phone(page):
    text = MARKUP + "x" * 200
    beams = [{"text": text, "score": -1.0}] * 2
    choice = {"delta": {"content": text}, "finish_reason": "stop", "score": -1.0, "best": beams}
    stream = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"
    page.route("**/v1/chat/completions", lambda route: route.fulfill(body=stream))
    ask(page, text).locator("summary").click()
    assert page.locator("#log p, #log li").all_text_contents() == [text, text, "-1.000" + text]
    for selector in ("html", "#log"):
        assert page.locator(selector).evaluate("box => box.scrollWidth <= box.clientWidth")
    expect(page.locator("#send")).to_be_in_viewport()
    assert (page.locator("img, b").count(), page.title()) == (0, "SAI")


def test_accents_by_keyboard_alone(page, model, tokenizer):
    text = f"toi di  hoc\n{MARKUP}"
    for key in ("Shift+Tab", "Shift+Tab", "Shift+Tab", "ArrowRight", "Tab"):
        page.keyboard.press(key)
    page.keyboard.insert_text(text)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#restored")).not_to_be_empty()
    assert page.text_content("#restored") == restore_accents(text, model, tokenizer)
    assert page.locator("img, b").count() == 0


def test_a_refusal_is_shown_and_the_question_is_not_lost(page):
    ask(page, "xin " * 3000)
    expect(page.get_by_role("alert")).to_contain_text("Yêu cầu không hợp lệ: the prompt takes")
    assert page.input_value("#question") == ("xin " * 3000).strip()
    assert page.locator("#log > *").count() == 0


def test_the_page_asks_for_a_key_when_the_server_has_one(page, model, tokenizer):
    with live_server(model, tokenizer, Access("s3cret"), name="guarded") as server:
        page.goto(server.url)
        page.get_by_label("Khóa API").fill("s3cret")
        page.keyboard.press("Enter")
        expect(page.locator("#model")).to_have_text("guarded")
        expect(page.get_by_label("Khóa API")).to_be_hidden()
