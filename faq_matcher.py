"""How sure a bot is that a question asks for each of its answers."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .faq import FAQ
from .faq_index import Index, Rarity
from .faq_meaning import Meaning, Reader
from .faq_spelling import question_key, split_words, strip_accents

SHORTLIST = 10  # rows that are compared with the question phrase by phrase
CLOSE_WORDINGS = 3  # of each such row
SUREST_GUESS = 0.999  # a confidence of 1 is kept for a taught wording

Evidence = dict[str, float]


@dataclass(frozen=True)
class Candidate:
    question: str  # the row's wording that is closest to what was asked
    answer: str
    confidence: float


@dataclass(frozen=True)
class Match:
    row: int
    wording: int
    evidence: Evidence


class Matcher:
    """A softmax over the likeliest rows and "none of them", of a weighted sum of evidence."""

    def __init__(self, faq: FAQ) -> None:
        self.faq = faq
        self.reader = Reader(faq)
        self._taught = _index_taught(faq)
        self.wordings = [[*map(self.reader.read_taught, row.questions)] for row in faq.rows]
        self.answers = told = [self.reader.read_taught(row.answer) for row in faq.rows]
        self._asked = [_union(each.terms for each in row) for row in self.wordings]
        self._whole = [terms | each.terms for terms, each in zip(self._asked, told, strict=True)]
        self._rarity = Rarity(self._asked, [each.terms for each in told])
        self._kinds = [_union(each.kinds for each in row) for row in self.wordings]

        subjects = [_union(each.subject for each in row) for row in self.wordings]
        rows = [Counter([*s, *s | each.subject]) for s, each in zip(subjects, told, strict=True)]
        self._rows = Index(rows, Rarity(subjects, [each.subject for each in told]))

        literal = [[each.literal for each in row] for row in self.wordings]
        rarity = Rarity([_union(row) for row in literal], [each.literal for each in told])
        self._literal = Index([Counter(terms) for row in literal for terms in row], rarity)
        self._starts = np.cumsum([0, *map(len, literal)])
        # The more wordings the network has learnt from, the more its opinion is worth.
        self._experience = float(np.log([min(len(row), 5) for row in literal]).mean())

    def rank(self, question: str, meaning: Meaning, similarity: np.ndarray) -> list[Candidate]:
        """The likeliest rows, best first. `similarity` is the network's opinion of every row."""
        matches = self.shortlist(meaning, similarity)
        confidences = np.minimum(self.confidences(matches), SUREST_GUESS)
        found = [
            (matches[place].row, matches[place].wording, float(confidences[place]))
            for place in np.argsort(-confidences, kind="stable")
        ]
        for key in _keys(question):
            if key in self._taught:
                taught, wording = self._taught[key]
                found = [(taught, wording, 1.0), *((r, w, 0.0) for r, w, _ in found if r != taught)]
                break
        rows = self.faq.rows
        return [Candidate(rows[r].questions[w], rows[r].answer, sure) for r, w, sure in found]

    def confidences(self, matches: Sequence[Match]) -> np.ndarray:
        weights = self.faq.weights
        logits = np.array(
            [
                sum(weights.get(name, 0) * value for name, value in m.evidence.items())
                for m in matches
            ]
        )
        return np.exp(logits - np.logaddexp.reduce(logits, initial=weights["none"]))

    def shortlist(self, meaning: Meaning, similarity: np.ndarray) -> list[Match]:
        row_cosines = self._rows.cosines(meaning.subject)
        literal = self._literal.cosines(meaning.literal)
        shortlist = np.argsort(-(similarity + 1.5 * row_cosines), kind="stable")[:SHORTLIST]
        matches, closeness = [], []
        for row in shortlist:
            cosines = literal[self._starts[row] : self._starts[row + 1]]
            recalls = {
                int(wording): self._recall(self.wordings[row][wording], meaning)
                for wording in np.argsort(-cosines, kind="stable")[:CLOSE_WORDINGS]
            }
            wording = max(recalls, key=recalls.__getitem__)
            shared, unexplained = self._split_weights(meaning, self._whole[row])
            kinds = self._kinds[row]
            evidence = {
                "network": similarity[row],
                "experienced_network": similarity[row] * self._experience,
                "experience": self._experience,
                "cosine": row_cosines[row],
                "recall": recalls[wording],
                "precision": _share(shared, unexplained),
                "shared": math.log1p(sum(shared)),
                "same_kind": bool(meaning.kinds & kinds),
                "other_kind": bool(meaning.kinds - kinds),
                # The row's very words around a rare word that it lacks: the price of another thing.
                "other_subject": cosines.max() * max(unexplained, default=0),
            }
            matches.append(Match(int(row), wording, {k: float(v) for k, v in evidence.items()}))
            closeness.append(cosines.max())
        # If that is so of the most similar wording, no other row is likely to be right either.
        near_miss = matches[np.argmax(closeness)].evidence["other_subject"]
        for match in matches:
            match.evidence["near_miss"] = near_miss
        return matches

    def _recall(self, wording: Meaning, question: Meaning) -> float:
        return _share(*self._split_weights(wording, question.terms))

    def _split_weights(self, text: Meaning, terms: set[str]) -> tuple[list[float], list[float]]:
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


def _union(sets: Iterable[set[str]]) -> set[str]:
    return set().union(*sets)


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
