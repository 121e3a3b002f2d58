"""Questions with their answers, for training and for tests."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from .noise import bare, hurried, shorten, slip
from .reading import Wording, expand, is_held_out, wordings, written, written_blocks
from .topics import Titles, Topic

REFUSAL = (
    "Xin lỗi, điều này mình chưa được học. "
    "Mình chỉ biết giới thiệu ngắn một số địa danh, nhân vật và khái niệm."
)
PLAIN = ["{t} là gì"] * 4 + ["{t} là ai", "{t}"]
SPEAKERS = ["tôi"] * 4 + ["mình"] * 3 + ["em", "em", "tớ", "tui", "tao", "cháu"]
LISTENERS = ["bạn"] * 8 + ["cậu", "em", "mày", "bot"]
OPENINGS = expand(
    "[xin chào|chào bạn|chào|hi|hello|alo|bạn ơi|ad ơi|sai ơi|ê|này|à|ừm|dạ|ok|cảm ơn|vậy|thế|"
    "à mà|hay quá|được rồi|cho hỏi|cho mình hỏi|bạn ơi cho mình hỏi|làm ơn|nè][,|,||.|!]"
)
PARTICLES = expand("[vậy|thế|nhỉ|ạ|nhé|nha|đi|với|vậy bạn|thế nhỉ|hả|ấy nhỉ|đấy|bạn ơi|vậy ta|nào]")
ENDINGS = ["?"] * 8 + [""] * 7 + [".", ".", " ?", "??", "!", "...", " :)", "? cảm ơn."]
# A line with these words may be a taught question or small talk, so it is not taught a refusal.
MAY_BE_TAUGHT = re.compile(r"là gì|là ai|\bvề\b|c[ảá]m ơn|chào|tạm biệt|khỏe|tên", re.IGNORECASE)

Turn = tuple[str, str]  # a question and its answer
Record = dict[str, Any]


@dataclass(frozen=True)
class Questions:
    """The wordings and untaught titles of one side: training's, or the tests'."""

    asks: list[Wording]
    details: list[Wording]
    requests: list[Wording]
    untaught: dict[str, list[str]]  # by their kind

    @classmethod
    def select(cls, untaught: dict[str, list[str]], held_out: bool) -> Questions:
        asks, details, requests = (
            wordings(name, held_out) for name in ("asks.txt", "details.txt", "requests.txt")
        )
        titles = {
            kind: [name for name in names if is_held_out(bare(name), 10) == held_out]
            for kind, names in untaught.items()
        }
        return cls(asks, details, requests, titles)


class Asker:
    """Writes questions. Taught and untaught titles go through the same wordings and noise."""

    def __init__(self, topics: list[Topic], questions: Questions, random: Random) -> None:
        self.topics, self.questions, self.random = topics, questions, random
        self.titles = Titles(topics)
        self.systems = [expand(line) for line in written("systems.txt")]
        self.small_talk = [
            (expand(line), answer)
            for answer, *lines in written_blocks("small_talk.txt")
            for line in lines
        ]

    def pick(self, choices: Sequence[Wording]) -> str:
        """One wording, with every slot filled but that of the title."""
        choice = self.random.choice
        text = choice(choice(choices))
        text = text.replace("{me}", choice(SPEAKERS)).replace("{you}", choice(LISTENERS))
        while "{n}" in text:
            text = text.replace("{n}", str(self.random.randrange(choice([10, 30, 2000]))), 1)
        return (text.replace("{u}", self.any_title()) if "{u}" in text else text).lower()

    def any_title(self) -> str:
        """A taught title, most often a well-known one."""
        return self.topics[int(len(self.topics) * self.random.random() ** 2)].names[0]

    def typed(self, wording: str, title: str = "", opening: float = 0.15) -> str:
        """A wording as someone might type it. The title may lose its accents, and nothing else."""
        chance, choice = self.random.random, self.random.choice
        if chance() < opening:
            wording = f"{choice(OPENINGS)} {wording}"
        if chance() < 0.25:
            wording = f"{wording} {choice(PARTICLES)}"
        if chance() < 0.12:
            wording = shorten(wording, self.random)
        if chance() < 0.1:
            wording = slip(wording, self.random)
        wording += choice(ENDINGS)
        accents = chance()
        if accents < 0.25:
            wording = bare(wording)
        if 0.02 < accents < 0.29:
            title = self.titles.without_accents(title)
        return wording.replace("{t}", f'"{title}"' if chance() < 0.03 else title)

    def about(self, title: str) -> str:
        plainly = self.random.random() < 0.25
        return self.typed(self.pick([PLAIN] if plainly else self.questions.asks), title)

    def turns(self, count: int, lines: Sequence[str]) -> Iterator[Turn]:
        """About `count` turns, of which half ask about a taught topic."""
        random, questions = self.random, self.questions
        for rank, topic in enumerate(self.topics):
            # The best-known topics are asked about more, and so is each other name of a topic.
            is_well_known = rank < len(self.topics) / 10
            times = round(count * 0.44 / len(self.topics) * (2 if is_well_known else 1))
            for name in [topic.names[0]] * times + topic.names[1:] * (times // 2):
                yield self.about(name), topic.sentence
        shares = {"title": 0.08, "near miss": 0.08, "name": 0.07, "phrase": 0.05}
        for kind, share in shares.items():
            for title in random.choices(questions.untaught[kind], k=int(count * share)):
                yield self.about(title), REFUSAL
        for _ in range(int(count * 0.09)):
            known = random.random() < 0.85
            title = self.any_title() if known else random.choice(questions.untaught["title"])
            yield self.typed(self.pick(questions.details), title), REFUSAL
        for _ in range(int(count * 0.03)):
            yield self.typed(self.pick(questions.requests)), REFUSAL
        stray = [line for line in lines if line.count(" ") > 2 and not MAY_BE_TAUGHT.search(line)]
        for line in random.choices(stray, k=int(count * 0.06)):
            yield hurried(line.lower(), random), REFUSAL
        for wording, answer in random.choices(self.small_talk, k=int(count * 0.03)):
            yield self.typed(self.pick([wording]), opening=0), answer

    def system(self) -> str:
        return " ".join(self.pick(self.systems) for _ in range(self.random.choice([1, 1, 2, 4])))


def messages(turns: Sequence[Turn], system: str = "") -> list[dict[str, str]]:
    chat = [{"role": "system", "content": system}] if system else []
    for question, answer in turns:
        chat += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return chat


def training_chats(asker: Asker, turns: list[Turn]) -> Iterator[Record]:
    """The turns in chats of one to four. The recipe's `join_chats` makes the longer ones."""
    start = 0
    while start < len(turns):
        end = start + asker.random.choice([1, 1, 1, 2, 3, 4])
        system = asker.system() if asker.random.random() < 0.1 else ""
        yield {"messages": messages(turns[start:end], system)}
        start = end


def test_questions(asker: Asker, earlier: list[Turn], count: int) -> Iterator[Record]:
    """Up to `count` questions a group. Only the plain wording and the topics were trained on."""
    random, questions = asker.random, asker.questions
    for topic in random.sample(asker.topics, min(count, len(asker.topics))):
        title, known = topic.names[0], topic.sentence
        unseen, near = (random.choice(questions.untaught[kind]) for kind in ("title", "near miss"))
        plain, unknown = f"{title} là gì?", f"{unseen} là gì?"
        ask, detail = (f"{asker.pick(each)}?" for each in (questions.asks, questions.details))
        history = messages(random.sample(earlier, random.randint(1, 20)))
        system = messages([], asker.system())
        groups = {
            "taught, asked plainly": ([], plain, known),
            "taught, held-out wording": ([], ask.replace("{t}", title), known),
            "taught, no accents": ([], f"{asker.titles.without_accents(title)} la gi", known),
            "taught, later turn": (history, plain, known),
            "taught, system text": (system, plain, known),
            "unseen title, asked plainly": ([], unknown, REFUSAL),
            "unseen title, held-out wording": ([], ask.replace("{t}", unseen), REFUSAL),
            "unseen title, later turn": (history, unknown, REFUSAL),
            "unseen near miss": ([], f"{near} là gì?", REFUSAL),
            "held-out detailed question": ([], detail.replace("{t}", title), REFUSAL),
            "held-out request": ([], asker.pick(questions.requests), REFUSAL),
        }
        wording, answer = random.choice(asker.small_talk)
        groups["small talk, later turn"] = (history, asker.pick([wording]), answer)
        for group, (before, question, answer) in groups.items():
            chat = [*before, {"role": "user", "content": question}]
            yield {"group": group, "messages": chat, "answer": answer}
