import pytest

from sai.accents import strip_accents
from sai.accents.spelling import syllables

WELL_FORMED = """
    gì gìn giếng già giữa giường quốc quýt quỳnh quyết quả quý thuở huơ khuya khuỷu nguyễn nghiêng
    hòa hoà khỏe khoẻ thủy thuỷ hoàng ngoằn ngoèo khuếch huệ xuân khuấy rượu người yêu yểng ỷ ạ đắk
    xoóc mía múa mưa bưởi muỗi ếch ưu
"""
MISPLACED = "gìa gíup qúa qúy hòan tóan tùân ngừơi tíêng muá miá tòt hảch caí đừong cía ngì gế"


def test_well_formed_syllables_are_offered_and_misplaced_accents_are_not():
    def offered(word):
        return word in syllables().get(strip_accents(word), ())

    assert [word for word in WELL_FORMED.split() if not offered(word)] == []
    assert [word for word in MISPLACED.split() if offered(word)] == []


def test_an_accent_never_changes_a_length_or_a_letter():
    for bare, forms in syllables().items():
        assert {(strip_accents(form), len(form)) for form in forms} == {(bare, len(bare))}


@pytest.mark.parametrize("text", ["Đường Việt ă ç", "Đu\u031bo\u031b\u0300ng Viê\u0323t ă ç"])
def test_stripping_takes_only_vietnamese_accents(text):
    assert strip_accents(text) == "Duong Viet a ç"
