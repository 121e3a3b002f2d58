"""Which parts of a document are prose, and not markup, code, addresses or subtitle timings."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .spelling import syllables

# What starts a stretch that may go on for several lines, and what ends it.
_BLOCKS = {
    r"^\s{0,8}```[^`]*$": "```",
    r"^\s{0,8}~~~\w+\s*$": "~~~",  # with no language after them, tildes may be an ornament
    r"<!--": "-->",
    r"<script\b": "</script>",
    r"<style\b": "</style>",
    r"<pre\b": "</pre>",
    r"<[a-z][\w-]*\s+[\w:-]+=[\"'](?=[^<>]*$)|^\s*<[a-z][\w-]*\s*$": ">",  # a wrapped tag
}
_INLINE = (
    r"<code\b[^<>]*>[^<]*</code>",
    r"</?[a-z!?][^<>]*>",  # <i>, <font color="red">
    r"\[/?(?:b|i|u|s|url|img|color|size|font|quote|code)(?:=[^\[\]]*)?\]",  # BBCode
    r"&#?\w+;",  # &nbsp;
    r"`[^`]+`|(?<=\])\([^()\s]+\)",  # Markdown's code, and the target of a link
    r"\{\\[^{}]*\}",  # {\an8}, in subtitles
    r"\{\{[^{}]*\}\}|\{%[^{}]*%\}|\{\w[^{}\s]*\}|\$[a-z]\w*|%\(\w+\)\w|%[sd]\b",  # placeholders
    r"\"\w+\":",  # a key in JSON
)
_ASS_INLINE = (r"\{[^{}]*\}", r"\\[nh]")
_ENDS = [re.compile(end, re.IGNORECASE) for end in _BLOCKS.values()]
_MARKUP = re.compile("|".join([*(f"({start})" for start in _BLOCKS), *_INLINE]), re.IGNORECASE)
_ASS_MARKUP = re.compile("|".join(_ASS_INLINE), re.IGNORECASE)

_TIMING = re.compile(r"\s*(\d+:){1,2}\d+[.,:]\d+\s*-->")
_ASS_DIALOGUE = re.compile(r"Dialogue:(?:[^,]*,)\s*\d+:\d\d:\d\d(?:[^,]*,){8}")
_FIRST_LINE = re.compile(r"(WEBVTT)\b|(\[Script Info\])", re.IGNORECASE)

_ADDRESS = re.compile(
    r"://|@\w|\w\\\w|\b(www\.|mailto:)"
    r"|^\W?([~.]{0,2}[/\\]\w|--(?-i:[a-z])|#\w)"  # /home, ./run, --option, #tag
    r"|\w/$|\w-\w{1,30}/[a-z]|[a-z]/\w{1,30}-[a-z]",  # folders, unlike anh/chi and 12/5-ngo
    re.IGNORECASE,
)
_SUFFIX = re.compile(r"(?<=\w)\.([a-z][a-z0-9]{0,7}|[A-Z]{3,4}(?![a-z]))\b")
_SUFFIXES_THAT_ARE_SYLLABLES = ("com", "doc", "bat", "bin", "dat", "py", "ru")


class Span(NamedTuple):
    start: int
    end: int


class Markup:
    """Reads the lines of one document in order, since a line may be inside a block or a cue."""

    def __init__(self) -> None:
        self._kind: str | None = None  # known from the first line that is not blank
        self.in_cue = False
        self._block_end: re.Pattern[str] | None = None

    def prose(self, line: str) -> Iterator[Span]:
        """The stretches of the next line that a reader of the document would see as text."""
        blank = not line.strip()
        if self._kind is None and not blank:
            first = _FIRST_LINE.match(line.lstrip())
            self._kind = "text" if not first else "vtt" if first[1] else "ass"
        if dialogue := _ASS_DIALOGUE.match(line):
            yield from self._between(_ASS_MARKUP, line, dialogue.end())
        elif blank or _TIMING.match(line):
            if self.in_cue:  # a block that a cue left open ends with it
                self._block_end = None
            self.in_cue = not blank
        elif self._kind == "text" or (self._kind == "vtt" and self.in_cue):
            yield from self._between(_MARKUP, line, 0)

    def _between(self, markup: re.Pattern[str], line: str, start: int) -> Iterator[Span]:
        while True:
            if self._block_end:
                if not (end := self._block_end.search(line, start)):
                    return
                start, self._block_end = end.end(), None
            found = markup.search(line, start)
            yield Span(start, found.start() if found else len(line))
            if not found:
                return
            start = found.end()
            if found.lastindex:
                self._block_end = _ENDS[found.lastindex - 1]


def is_address(chunk: str) -> bool:
    """Whether this stretch between spaces is a URL, an e-mail address, a path or a file's name."""
    if chunk.isalpha():
        return False
    # After a full stop with no space, a syllable starts a sentence; anything else is a suffix.
    suffixes = (match[1].lower() for match in _SUFFIX.finditer(chunk))
    return bool(_ADDRESS.search(chunk)) or any(
        suffix not in syllables() or suffix in _SUFFIXES_THAT_ARE_SYLLABLES for suffix in suffixes
    )
