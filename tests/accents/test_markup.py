"""In these documents, the words that may change are exactly those written as "chu"."""

import re

import pytest

from sai.accents.markup import Markup
from sai.accents.restorer import _passages
from sai.accents.spelling import syllables

LINES = [
    '<i>chu chu.</i> <font color="do" face="an">chu</font><br/>chu',
    "chu&nbsp;chu &amp; [b]chu[/b] [color=do]chu[/color] {\\an8}chu",
    "chu {ten}, {{ khach.ten }} $ten %(ten)s %d chu {% set a %}",
    "chu `ls ban` [chu](tai-lieu) chu <code>in ra</code> chu <!-- an di --> chu",
    "10:00 --> 11:00 chu",
    '{"ten": "chu chu", "ma": 1}',
    "chu docs/huong-dan.md bao-cao.docx anh.JPG main.py tai-lieu/cu thu/ --in #hoc chu",
    "chu /home/an/tai-lieu ./chay C:\\tai\\lieu ~/anh chu",
    "https://bao.vn/tin-moi?ten=an (www.nha.de) an.nguyen@truong.edu.vn, @hoa tin.moi.com chu",
    "chu,an@ban.vn;chu,TP.HCM https://a.vn/an,ba --Chu <code> chu",
    "chu/chu, chu.chu chu-chu 12/5 chu (chu) 10ha hoc_sinh chu < chu > chu <3 chu",
]
DOCUMENTS = {
    "srt": "1\n00:00:01,000 --> 00:00:02,500\n<i>chu chu</i>\n- chu\n\n2\n0:0:3,0 --> 0:0:4,0\nchu",
    "open comment": "1\n0:0:1,0 --> 0:0:2,0\n{y:i}chu <!-- an\n\n2\n0:0:3,0 --> 0:0:4,0\nchu",
    "vtt": """WEBVTT - phim hay
Language: vi

NOTE ban dich cua
em

STYLE
::cue(v) { color: do }

canh mot
00:01.000 --> 00:04.000 line:0 region:tren
<v Lan>chu <c.vang>chu</c><00:02.000> chu
chu

canh hai
00:05.000 --> 00:06.000
chu
""",
    "ass": r"""[Script Info]
Title: phim hay

[V4+ Styles]
Style: Chinh,Arial,20

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Comment: 0,0:00:00.00,0:00:01.00,Chinh,,0,0,0,,bo di
Dialogue: 0,0:00:01.00,0:00:02.00,Chinh,Lan,0,0,0,,{\i1\fnAn Nam}chu, chu\Nchu\hchu{ghi nho}
""",
    "markdown": "# chu\n```py\nten = 1\n\nin(ten)\n```\n```a``` chu\n~~~sh\nan\n~~~\n~~~\nchu",
    "html": '<style>\np { top: 1em }\n</style>chu <a href="a"\n id="tin">chu</a>\n<a\nid="ba">chu',
}


def open_words(text):
    words = (word for each in _passages(text, Markup()) for word in each.words[each.own])
    return [word.start for word in words if word.may_change and word.plain in syllables()]


@pytest.mark.parametrize("text", [*LINES, *DOCUMENTS.values()], ids=[*LINES, *DOCUMENTS])
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("\n", "\r")])
def test_only_prose_may_change(text, start, newline):
    text = start + text.replace("\n", newline)
    assert open_words(text) == [word.start() for word in re.finditer("[Cc]hu", text)]
