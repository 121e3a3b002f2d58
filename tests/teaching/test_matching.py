"""Reading customers' typing, and weighing it against the rows."""

import math
import unicodedata
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sai.faq import FAQ, Row
from sai.faq_index import Index, Rarity
from sai.faq_matcher import Matcher
from sai.faq_reply import WORTH_SUGGESTING
from sai.faq_spelling import strip_accents
from sai.teaching.calibration import LEAST_THRESHOLD, WEIGHTS
from sai.teaching.lexicon import keep_rows_apart, read_lexicon


def matcher_of(*questions):
    rows = tuple(Row((text,), f"A{number}") for number, text in enumerate(questions))
    faq = FAQ(rows, "?", 0.5, read_lexicon(), WEIGHTS)
    return Matcher(replace(faq, lexicon=keep_rows_apart(faq)))


def best(matcher, question):
    """The first choice when the network has no opinion."""
    similarity = np.full(len(matcher.faq.rows), 0.5)
    return matcher.rank(question, matcher.reader.read(question), similarity)[0]


@pytest.fixture(scope="module")
def reader():
    return matcher_of(
        "Kết quả xét nghiệm có sau bao lâu?", "Thuỷ đậu có lây không?", "Có bán áo len không?"
    ).reader


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("ket qua xet nghiem", "kết quả xét nghiệm"),
        ("KẾT qua xet nghiêm", "kết quả xét nghiệm"),
        (unicodedata.normalize("NFD", "xét\u200b nghiệm"), "xét nghiệm"),
        ("kq xn dc ko", "kết quả xét nghiệm được không"),
        ("xet ngiem", "xét nghiệm"),
        ("xét nghệim", "xét nghiệm"),
        ("xets nghiệm khôngggg", "xét nghiệm không"),
        ("thủy đậu", "thủy đậu"),
        ("thuỷ đậu", "thủy đậu"),
        ("áo lẹn", "áo lẹn"),  # a possible word is never taken for a slip
        ("Chào bạn nhé, cảm ơn nhiều lắm ạ, cho mình hỏi xet nghiem", None),
    ],
)
def test_typing_is_read_in_the_words_of_the_faq(reader, typed, words):
    found = " ".join(reader.read(typed).words)
    assert found == words if words else found.endswith("hỏi xét nghiệm")


def test_greetings_and_particles_change_nothing_about_the_subject(reader):
    plain, polite = map(reader.read, ["áo len", "Chào shop, cho em hỏi áo len với ạ, cảm ơn"])
    assert polite.phrases == plain.phrases


def test_a_word_of_the_faq_is_not_taken_for_an_abbreviation():
    read = matcher_of("Có bán vitamin E không?").reader.read
    assert read("e mua vitamin e").words == ["em", "mua", "vitamin", "e"]
    assert read("vitamin K loại III XXXL ko").words[1:] == ["k", "loại", "iii", "xxxl", "không"]


@pytest.mark.parametrize(
    ("asked", "row"),
    [
        ("cho mình hỏi giá dừa nhé", 1),
        ("cho mình hỏi giá dứa nhé", 0),
        ("mấy giờ thì đóng cửa", 3),
        ("mấy giờ thì mở cửa", 2),
        ("Khóa học C#", 5),
        ("khoa hoc c++", 4),
    ],
)
def test_rows_that_differ_by_an_accent_a_synonym_or_a_sign_are_told_apart(asked, row):
    questions = ["Giá dứa?", "Giá dừa?", "Mở cửa mấy giờ?", "Đóng cửa mấy giờ?"]
    matcher = matcher_of(*questions, "Khóa học C++", "Khóa học C#")
    assert best(matcher, asked).answer == f"A{row}"


def test_the_bot_is_not_sure_where_the_missing_accents_would_decide():
    assert best(matcher_of("Giá dứa?", "Giá dừa?"), "gia dua").confidence < 0.6


@pytest.mark.parametrize(
    "asked", ["Redmi Note 14 giá bao nhiêu?", "galaxy s25 bn", "Galaxy S24+ giá bao nhiêu?"]
)
def test_a_product_with_another_number_is_only_suggested(asked):
    matcher = matcher_of("Redmi Note 13 giá bao nhiêu?", "Galaxy S24 giá bao nhiêu?", "Ở đâu?")
    assert WORTH_SUGGESTING < best(matcher, asked).confidence < LEAST_THRESHOLD
    assert best(matcher, "redmi note 13 bn shop").confidence > LEAST_THRESHOLD


def test_another_accent_makes_another_word():
    matcher = matcher_of("Có bán dứa không?", "Cửa hàng ở đâu?")
    assert best(matcher, "shop có bán dứa không").confidence > 0.9
    assert best(matcher, "shop có bán dừa không").confidence < 0.5


def test_an_faq_without_accents_understands_questions_with_them():
    matcher = matcher_of("co ban nuoc mam khong", "phi giao hang bao nhieu")
    assert best(matcher, "Shop ơi có bán nước mắm không ạ").confidence > 0.9


def test_stripping_accents_leaves_other_scripts_whole():
    assert strip_accents("Đường phố Nguyễn, 한국 が") == "Duong pho Nguyen, 한국 が"


TERMS = st.sets(st.sampled_from("abcdefg"))


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(TERMS, min_size=1, max_size=6), TERMS)
def test_the_index_gives_the_cosines_of_dense_vectors(texts, question):
    rarity = Rarity(texts, [set()] * len(texts))

    def unit(terms):
        vector = np.array([rarity(term) * (term in terms) for term in "abcdefg"])
        return vector / (np.linalg.norm(vector) or 1)

    found = Index([Counter(terms) for terms in texts], rarity).cosines(question)
    assert found == pytest.approx([unit(terms) @ unit(question) for terms in texts])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text("aeđộkh İß😀漢\n\0?_#9\u0301\u200b", max_size=40))
def test_any_text_gets_confidences_in_order(bot, text):
    confidences = [each.confidence for each in next(bot.replies([text])).candidates]
    assert len(confidences) == 3
    assert confidences == sorted(confidences, reverse=True)
    assert all(map(math.isfinite, confidences))
    assert 0 <= sum(confidences) <= 1
