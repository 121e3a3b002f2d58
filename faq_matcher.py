"""How sure a bot is that a question asks for each of its answers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .faq import EVIDENCE, FAQ
from .faq_index import Index, Rarity
from .faq_meaning import Meaning, Reader
from .faq_spelling import question_key, split_words, strip_accents

SHORTLIST = 10  # rows that are compared with the question phrase by phrase
ANSWER_WEIGHT = 0.5  # of a term in a row's answer, beside one in a wording of its question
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
    other_number: bool  # the question and that wording each have a number that the other lacks


class Matcher:
    """A softmax over the likeliest rows and "none of them", of a weighted sum of evidence.

    network    the cosine of the network's reading of the question with the row's vector
    cosine     the TF-IDF cosine of the question's terms with the row's
    recall     how much of the row's closest wording the question has
    precision  how much of the question the row has
    near_miss  high if the question has the very words of a row around a rare one that the row
               lacks, as when it asks for another product's price; this counts against every row
    """

    def __init__(self, faq: FAQ) -> None:
        self.faq, self.reader = faq, Reader(faq)
        self._taught = _index_taught(faq)
        self.wordings = [[*map(self.reader.read_taught, row.questions)] for row in faq.rows]
        self.answers = [self.reader.read_taught(row.answer) for row in faq.rows]
        self._starts = np.cumsum([0, *map(len, self.wordings)])  # of each row among all wordings

        asked = [Counter(term for each in row for term in each.terms) for row in self.wordings]
        told = [answer.terms for answer in self.answers]
        self._rarity = Rarity([*map(set, asked)], told)
        counts = [
            {term: row[term] + ANSWER_WEIGHT * (term in answer) for term in row.keys() | answer}
            for row, answer in zip(asked, told, strict=True)
        ]
        self._terms = [*map(set, counts)]
        self._rows = Index(counts, self._rarity)

        literal = [[each.literal for each in row] for row in self.wordings]
        rarity = Rarity([set().union(*row) for row in literal], [a.literal for a in self.answers])
        self._literal = Index([Counter(terms) for row in literal for terms in row], rarity)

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
        shares = np.exp(logits - np.logaddexp.reduce(logits, initial=weights["none"]))
        # However much else "Note 14" shares with "Note 13", that row is at best a suggestion.
        return shares * np.array([0.5 if match.other_number else 1 for match in matches])

    def shortlist(self, question: Meaning, similarity: np.ndarray) -> list[Match]:
        """The rows that are worth a closer look, with the evidence for each."""
        cosines = self._rows.cosines(question.terms)
        resemblances = self._literal.cosines(question.literal)
        rows = np.argsort(-(similarity + 1.5 * cosines), kind="stable")[:SHORTLIST].tolist()
        by_wording = {row: resemblances[self._starts[row] : self._starts[row + 1]] for row in rows}
        nearest = max(rows, key=lambda row: by_wording[row].max())
        weighed = self._weigh(question, self._terms[nearest])
        rarest_lacking = max((rarity * (1 - found) for rarity, found in weighed), default=0)
        near_miss = by_wording[nearest].max() * rarest_lacking
        matches = []
        for row in rows:
            closest = int(by_wording[row].argmax())
            wording = self.wordings[row][closest]
            evidence = {
                "network": float(similarity[row]),
                "cosine": float(cosines[row]),
                "recall": self._share(wording, question.terms),
                "precision": self._share(question, self._terms[row]),
                "near_miss": float(near_miss),
            }
            differ = question.numbers - wording.numbers and wording.numbers - question.numbers
            matches.append(Match(row, closest, evidence, bool(differ)))
        return matches

    def _weigh(self, text: Meaning, terms: set[str]) -> Iterator[tuple[float, float]]:
        """Each phrase's rarity, and how much of it is among `terms`, from 0 to 1."""
        for words, names in text.phrases:
            found = 1 if names & terms else sum(word in terms for word in words) / len(words)
            yield min(map(self._rarity, names)), found

    def _share(self, text: Meaning, terms: set[str]) -> float:
        """How much of the text is among `terms`. Rare phrases count for more."""
        weighed = list(self._weigh(text, terms))
        total = sum(rarity for rarity, _ in weighed)
        return sum(rarity * found for rarity, found in weighed) / (total or 1)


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
