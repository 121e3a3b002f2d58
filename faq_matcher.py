"""How sure a bot is that a question asks for each of its answers."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .faq import EVIDENCE, FAQ
from .faq_index import Index, Rarity
from .faq_meaning import Meaning, Reader
from .faq_spelling import question_key, split_words, strip_accents

SHORTLIST = 10  # rows that are compared with the question phrase by phrase
CLOSE_WORDINGS = 3  # of each such row
ENOUGH_WORDINGS = 5
SUREST_GUESS = 0.999  # a confidence of 1 is kept for a taught wording


@dataclass(frozen=True)
class Candidate:
    question: str  # the row's wording that is closest to what was asked
    answer: str
    confidence: float


@dataclass(frozen=True)
class Match:
    row: int
    wording: int  # the row's closest one
    evidence: dict[str, float]  # by the names in `faq.EVIDENCE`


class Matcher:
    """A softmax over the likeliest rows and "none of them", of a weighted sum of evidence."""

    def __init__(self, faq: FAQ) -> None:
        self.faq, self.reader = faq, Reader(faq)
        self._taught = _index_taught(faq)
        self.wordings = [[*map(self.reader.read_taught, row.questions)] for row in faq.rows]
        self.answers = [self.reader.read_taught(row.answer) for row in faq.rows]
        self._starts = np.cumsum([0, *map(len, self.wordings)])

        def of_rows(field: str) -> tuple[list[set[str]], list[set[str]]]:
            """That field of each row's questions together, and of its answer."""
            asked = [set().union(*(getattr(each, field) for each in row)) for row in self.wordings]
            return asked, [getattr(answer, field) for answer in self.answers]

        terms, subjects = of_rows("terms"), of_rows("subject")
        self._terms = [asked | told for asked, told in zip(*terms, strict=True)]
        self._rarity = Rarity(*terms)
        self._kinds, _ = of_rows("kinds")
        # A term of a row's questions has twice the weight of one that only its answer has.
        rows = [Counter([*asked, *asked | told]) for asked, told in zip(*subjects, strict=True)]
        self._subjects = Index(rows, Rarity(*subjects))
        wordings = [Counter(each.literal) for row in self.wordings for each in row]
        self._literal = Index(wordings, Rarity(*of_rows("literal")))
        # The more wordings the network has learnt from, the more its opinion is worth.
        counts = np.minimum(np.diff(self._starts), ENOUGH_WORDINGS)
        self._experience = float(np.log(counts).mean())

    def rank(self, question: str, meaning: Meaning, similarity: np.ndarray) -> list[Candidate]:
        """The likeliest rows, best first. `similarity` is the network's cosine for every row."""
        matches = self.shortlist(meaning, similarity)
        confidences = np.minimum(self.confidences(matches), SUREST_GUESS).tolist()
        found = [(m.row, m.wording, sure) for m, sure in zip(matches, confidences, strict=True)]
        found.sort(key=lambda each: -each[2])
        if taught := next(filter(None, map(self._taught.get, _keys(question))), None):
            others = [(row, wording, 0.0) for row, wording, _ in found if row != taught[0]]
            found = [(*taught, 1.0), *others]
        rows = self.faq.rows
        return [Candidate(rows[r].questions[w], rows[r].answer, sure) for r, w, sure in found]

    def confidences(self, matches: Sequence[Match]) -> np.ndarray:
        weights = self.faq.weights
        logits = np.array([sum(weights[n] * m.evidence[n] for n in EVIDENCE) for m in matches])
        return np.exp(logits - np.logaddexp.reduce(logits, initial=weights["none"]))

    def shortlist(self, question: Meaning, similarity: np.ndarray) -> list[Match]:
        """The rows that are worth a closer look, with the evidence for each."""
        cosines = self._subjects.cosines(question.subject)
        literal = self._literal.cosines(question.literal)
        matches, resemblances = [], []
        for row in np.argsort(-(similarity + 1.5 * cosines), kind="stable")[:SHORTLIST].tolist():
            resemblance = literal[self._starts[row] : self._starts[row + 1]]
            recalls = {
                wording: _share(*self._weigh(self.wordings[row][wording], question.terms))
                for wording in np.argsort(-resemblance, kind="stable")[:CLOSE_WORDINGS].tolist()
            }
            wording = max(recalls, key=recalls.__getitem__)
            shared, unexplained = self._weigh(question, self._terms[row])
            evidence = {
                "network": similarity[row],
                "experienced_network": similarity[row] * self._experience,
                "experience": self._experience,
                "cosine": cosines[row],
                "recall": recalls[wording],  # how much of the wording the question has
                "precision": _share(shared, unexplained),  # how much of the question the row has
                "shared": math.log1p(sum(shared)),
                "same_kind": bool(question.kinds & self._kinds[row]),
                "other_kind": bool(question.kinds - self._kinds[row]),
                # The row's very words around a rare one that it lacks: another product's price.
                "other_subject": resemblance.max() * max(unexplained, default=0),
            }
            matches.append(Match(row, wording, {name: float(v) for name, v in evidence.items()}))
            resemblances.append(resemblance.max())
        # If the question misses the row that it most resembles, no other is likely to be right.
        near_miss = matches[np.argmax(resemblances)].evidence["other_subject"]
        for match in matches:
            match.evidence["near_miss"] = near_miss
        return matches

    def _weigh(self, text: Meaning, terms: set[str]) -> tuple[list[float], list[float]]:
        """Each phrase's rarity, split into the part that `terms` accounts for and the rest."""
        shared, rest = [], []
        for words, names in text.phrases:
            rarity = min(map(self._rarity, names))
            found = 1 if names & terms else sum(word in terms for word in words) / len(words)
            shared.append(rarity * found)
            rest.append(rarity * (1 - found))
        return shared, rest


def _share(part: list[float], rest: list[float]) -> float:
    return sum(part) / (sum(part) + sum(rest) or 1)


def _keys(question: str) -> tuple[str, str]:
    return question_key(question), " ".join(split_words(question))


def _index_taught(faq: FAQ) -> Mapping[str, tuple[int, int]]:
    """The row and number of each wording; also without punctuation or accents, if unambiguous."""
    exact = {}
    loose: dict[str, dict[int, int]] = defaultdict(dict)
    for row, each in enumerate(faq.rows):
        for wording, question in enumerate(each.questions):
            keys = _keys(question)
            exact[keys[0]] = row, wording
            for key in (*keys, *map(strip_accents, keys)):
                loose[key].setdefault(row, wording)
    return {key: rows.popitem() for key, rows in loose.items() if key and len(rows) == 1} | exact
