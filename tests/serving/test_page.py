"""The page, in a real Chromium."""

import json
import re
from itertools import pairwise

import pytest
from browser import chromium
from live_server import CHAT, QUESTION, live_server, slow_down
from playwright.sync_api import expect
from requirements import require_program

from sai.accents import restore_accents
from sai.faq import SUGGESTING
from sai.serving import gate
from sai.serving.batches import RoundRobin, SearchBatch
from sai.serving.gate import Access

MARKUP = '<img src=x onerror="document.title=1"><b>đậm</b>'
LONG_TEXT = "ba " * 16_000
SMALL_SCREENS = [{"width": 390, "height": 400}, {"width": 780, "height": 340}]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def phone():
    require_program("chromium")
    with chromium() as browser:
        context = browser.new_context(has_touch=True, permissions=["clipboard-read"])
        yield context.new_page()


@pytest.fixture
def page(phone, server):
    """The page on a phone. It must raise no error, and fetch from nowhere else."""
    errors, phone.sent = [], []
    listeners = {"pageerror": lambda e: errors.append(e), "request": lambda r: phone.sent.append(r)}
    for event, listener in listeners.items():
        phone.on(event, listener)
    phone.set_viewport_size({"width": 360, "height": 640})
    phone.goto(server.url)
    expect(phone.locator("#model")).to_have_text("tiny")
    yield phone
    phone.unroute_all()
    for event, listener in listeners.items():
        phone.remove_listener(event, listener)
    assert errors == []
    assert all(request.url.startswith("http://127.0.0.1:") for request in phone.sent)


def posts(page):
    return [request.post_data_json for request in page.sent if request.method == "POST"]


def configure(page, **settings):
    if page.locator("#settings").is_hidden():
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


def restore(page, text):
    page.get_by_role("tab", name="Thêm dấu").click()
    page.fill("#bare", text)
    page.keyboard.press("Control+Enter")


def restored(page):
    expect(page.locator("#restored")).to_have_attribute("aria-busy", "false")
    return page.text_content("#restored")


def alerts(page):
    return page.get_by_role("alert").filter(has_text=re.compile("."))


def fail(*_):
    raise RuntimeError("as a broken model would")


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
    page.get_by_text("Cài đặt").click()
    answer.get_by_text("2 phương án khác").click()
    others = [f"{beam.score:.3f}".replace(".", ",") + beam.text for beam in expected.best[1:]]
    assert answer.locator("li").all_text_contents() == others
    expect(answer.locator("li").last).to_be_in_viewport(ratio=0.9)
    expect(answer.get_by_text("Điểm càng gần 0")).to_be_visible()

    page.get_by_role("button", name="Xóa hội thoại").tap()
    expect(page.locator("#log > *")).to_have_count(0)
    ask(page, "xin chào")
    assert len(posts(page)[-1]["messages"]) == 2


def test_stop_keeps_what_was_streamed_and_clear_drops_it(page, server, monkeypatch):
    slow_down(monkeypatch)
    configure(page, beam_size=1, max_tokens=2000)
    for button, kept in (("Dừng", 1), ("Xóa hội thoại", 0)):
        send(page, "xin chào")
        expect(page.locator("[aria-busy] p")).not_to_be_empty()
        page.get_by_role("button", name=button).click()
        server.wait_for(running=0)
        expect(page.locator("#send")).to_be_enabled()
        expect(page.locator(".turn")).to_have_count(kept)
        expect(page.get_by_text("Đã dừng")).to_have_count(kept)
    assert [len(post["messages"]) for post in posts(page)] == [1, 3]


def test_stopping_before_any_text_loses_neither_the_question_nor_the_next(page):
    page.route(f"**{CHAT}", lambda _: None)  # It is never answered.
    send(page, "Hà Nội là gì?")
    page.keyboard.type("C")
    page.get_by_role("button", name="Dừng").click()
    expect(page.locator(".user")).to_have_text("Hà Nội là gì?")
    assert page.input_value("#question") == "C"
    page.get_by_role("button", name="Sửa câu hỏi").click()
    assert page.input_value("#question") == "Hà Nội là gì?\nC"


def test_an_answer_cut_by_a_restart_is_no_turn_and_can_be_retried(
    page, model, tokenizer, monkeypatch
):
    with monkeypatch.context() as patch, live_server(model, tokenizer) as first:
        slow_down(patch)
        page.goto(first.url)
        configure(page, beam_size=1, max_tokens=2000)
        send(page, "Hà Nội là gì?")
        expect(page.locator("[aria-busy] p")).not_to_be_empty()
    expect(alerts(page)).to_have_text("Mất kết nối với máy chủ.")
    assert page.get_by_text("Đã dừng").count() == 0

    with live_server(model, tokenizer, port=first.port):
        configure(page, max_tokens=4)
        page.get_by_role("button", name="Thử lại").click()
        expect(page.locator(".assistant summary")).to_be_visible()
    assert posts(page)[-1]["messages"] == QUESTION
    answer = model.generate(QUESTION, tokenizer, 4, 1)
    assert page.locator("#log p").all_text_contents() == ["Hà Nội là gì?", answer]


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
    choice["suggestions"] = [text]
    stream = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"
    page.route(f"**{CHAT}", lambda route: route.fulfill(body=stream))
    ask(page, text).locator("summary").click()
    shown = page.locator("#log :is(p, button, li)").all_text_contents()
    assert shown == [text, text, text, "-1,000" + text]
    for selector in ("html", "#log"):
        assert page.locator(selector).evaluate("box => box.scrollWidth <= box.clientWidth")
    expect(page.locator("#send")).to_be_in_viewport()
    assert (page.locator("img, b").count(), page.title()) == (0, "SAI")


def test_settings_take_a_decimal_comma_and_are_refused_in_vietnamese(page):
    for name, typed, problem in [
        ("beam_size", "999", "“Số chùm (beam)” phải là số nguyên (chỉ gồm chữ số) từ 1 đến 40."),
        ("max_tokens", "1.000", "“Số token tối đa” phải là số nguyên (chỉ gồm chữ số) từ 1 trở"),
        ("penalty", "1,2,3", "“Phạt lặp từ” phải là một số từ 0,01 đến 100."),
    ]:
        configure(page, **{name: typed})
        send(page, "xin chào")
        expect(alerts(page)).to_contain_text(problem)
        expect(page.locator(f"[name={name}]")).to_be_focused()
        assert page.input_value("#question") == "xin chào"
        configure(page, **{name: ""})
    configure(page, temperature="0,7", top_p=" .9 ", length_penalty="-0,5", max_tokens=2)
    ask(page, "xin chào")
    [post] = posts(page)
    assert (post["temperature"], post["top_p"], post["length_penalty"]) == (0.7, 0.9, -0.5)


def test_failures_are_explained_in_vietnamese_and_stay_out_of_the_chat(page, monkeypatch):
    configure(page, max_tokens=2)
    ask(page, "xin " * 3000)
    with monkeypatch.context() as patch:
        patch.setattr(gate, "MAX_REQUESTS", 0)
        ask(page, "một")
    with monkeypatch.context() as patch:
        patch.setattr(SearchBatch, "step", fail)
        ask(page, "hai")
    assert alerts(page).all_text_contents() == [
        "Câu hỏi hoặc lời nhắc hệ thống quá dài đối với mô hình. Hãy rút ngắn lại.",
        "Máy chủ đang bận. Hãy thử lại sau ít phút.",
        "Máy chủ gặp lỗi. Hãy thử lại.",
    ]
    ask(page, "ba")
    assert [len(post["messages"]) for post in posts(page)] == [1, 1, 1, 1]

    restore(page, "a" * 50_001)
    expect(alerts(page)).to_have_text(
        "Văn bản quá dài. Hãy chia thành từng phần dưới 50.000 ký tự."
    )
    page.get_by_role("tab", name="Trò chuyện").click()
    assert "Văn bản quá dài" not in "".join(alerts(page).all_text_contents())


def test_accents_are_restored_and_copied_as_plain_text_by_keyboard_alone(page, model, tokenizer):
    def clipboard():
        types = page.evaluate("navigator.clipboard.read().then((items) => items[0].types)")
        return types, page.evaluate("navigator.clipboard.readText()")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("Shift+Tab", "Shift+Tab", "ArrowRight", "Tab", "Tab")
    ways = [("Tab", "Enter"), ("Tab", "Tab", "Control+c"), ("Tab", "Tab", "Control+a", "Control+c")]
    for number, keys in enumerate(ways):
        text = f"{number} toi di  hoc\n\n{MARKUP}"
        expected = restore_accents(text, model, tokenizer)
        page.keyboard.insert_text(text)
        press("Control+Enter")
        assert restored(page) == expected
        press(*keys)
        assert clipboard() == (["text/plain"], expected)
        page.fill("#bare", "")
    assert page.locator("mark").count() > 0 == page.locator("img, b").count()


def test_accents_can_be_replaced_or_cancelled_and_a_result_outlives_a_failure(
    page, server, model, tokenizer, monkeypatch
):
    slow_down(monkeypatch, RoundRobin)
    restore(page, LONG_TEXT)
    server.wait_for(running=1)
    restore(page, "toi di hoc")
    expected = restore_accents("toi di hoc", model, tokenizer)
    assert restored(page) == expected
    server.wait_for(running=0)

    for cancel in (lambda: page.click("#cancel"), lambda: page.keyboard.press("Escape")):
        restore(page, LONG_TEXT)
        server.wait_for(running=1)
        cancel()
        server.wait_for(running=0)
        assert (restored(page), alerts(page).count()) == (expected, 0)
    monkeypatch.setattr(RoundRobin, "step", fail)
    restore(page, "chao ban")
    expect(alerts(page)).to_have_text("Máy chủ gặp lỗi. Hãy thử lại.")
    assert (restored(page), page.text_content("#restored-label")) == (expected, "Kết quả lần trước")


@pytest.mark.parametrize("screen", SMALL_SCREENS, ids=str)
def test_on_a_small_screen_errors_results_and_controls_are_all_in_view(page, screen):
    def assert_apart_and_in_view(*selectors):
        for selector in selectors:
            expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
        boxes = [page.locator(selector).bounding_box() for selector in selectors]
        for upper, lower in pairwise(boxes):
            assert upper["y"] + upper["height"] <= lower["y"]

    page.set_viewport_size(screen)
    ask(page, "xin " * 3000)
    assert_apart_and_in_view("#log [role=alert]", "text=Sửa câu hỏi", "#question", "#send")
    configure(page, beam_size=999)
    send(page, "xin chào")
    assert_apart_and_in_view("[name=beam_size]", "#settings-problem", "#question", "#send")
    restore(page, "toi di hoc")
    restored(page)
    restore(page, "a" * 50_001)
    assert_apart_and_in_view("#restore-button", "#bare", "#accents-problem")
    assert_apart_and_in_view("#copy", "#restored", "#accents-problem")


def test_a_wrong_key_is_named_and_a_right_one_works_with_either_button(page, model, tokenizer):
    with live_server(model, tokenizer, Access("s3cret"), name="guarded") as server:
        for use_key in (lambda: page.keyboard.press("Enter"), lambda: ask(page, "xin chào")):
            page.goto(server.url)
            expect(alerts(page)).to_have_text("Hãy nhập khóa API của máy chủ.")
            configure(page, max_tokens=2)
            for wrong in ("secret", "bí mật"):
                page.get_by_label("Khóa API").fill(wrong)
                expect(alerts(page)).to_have_count(0)
                page.keyboard.press("Enter")
                expect(alerts(page)).to_have_text("Khóa API không đúng.")
            page.get_by_label("Khóa API").fill("s3cret")
            use_key()
            expect(page.locator("#model")).to_have_text("guarded")
            expect(page.get_by_label("Khóa API")).to_be_hidden()
        expect(page.locator(".assistant summary")).to_be_visible()


def test_only_the_starter_offers_its_topics(page, model, tokenizer):
    expect(page.locator("#examples button")).to_have_count(0)
    with live_server(model, tokenizer, name="sai-starter") as server:
        page.goto(server.url)
        configure(page, max_tokens=2)
        page.get_by_role("button", name="Mặt Trăng là gì?").click()
        expect(page.locator(".assistant summary")).to_be_visible()
    assert posts(page)[-1]["messages"] == [{"role": "user", "content": "Mặt Trăng là gì?"}]


def test_a_taught_bot_has_buttons_for_questions_and_no_settings(page, bot, tokenizer):
    first, near = bot.faq.rows[0], "phí giao hàng bao nhiêu tiền"
    suggested = bot.reply(near, threshold=1)
    with live_server(bot, tokenizer, threshold=1) as server:
        page.goto(server.url)
        expect(page.locator("#examples button")).to_have_count(3)
        for text in ("Cài đặt", "kiểm tra lại", "Thêm dấu"):
            expect(page.get_by_text(text).first).to_be_hidden()
        page.get_by_role("button", name=first.questions[0]).click()
        expect(page.locator("#send")).to_be_enabled()
        assert page.text_content(".assistant") == first.answer

        answer = ask(page, near)
        assert answer.locator("p").text_content() == SUGGESTING
        assert tuple(answer.get_by_role("button").all_text_contents()) == suggested.suggestions
        answer.get_by_role("button").first.click()
        expect(page.locator(".assistant").last).to_have_text(suggested.candidates[0].answer)
    assert posts(page)[-1]["messages"][-1]["content"] == suggested.suggestions[0]
