"""How sure a bot is that a question asks for each of its answers."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .faq import FAQ
from .faq_words import Reader, bare, find_terms, question_key, split_words, strip_accents

SUREST_GUESS = 0.999  # a confidence of 1 is kept for a taught wording
UNSEEN_ROWS = 20  # so that the words of a very small FAQ still count as rare


@dataclass(frozen=True)
class Candidate:
    question: str  # the row's wording that is closest to what was asked
    answer: str
    confidence: float


class Matcher:
    """A softmax over the rows and "none of them", whose logits are a weighted sum of evidence."""

    def __init__(self, faq: FAQ) -> None:
        self.faq = faq
        self._questions = [question for row in faq.rows for question in row.questions]
        self._starts = np.cumsum([0, *(len(row.questions) for row in faq.rows)])
        answers = [row.answer for row in faq.rows]
        self.reader = Reader(self._questions, answers, faq.lexicon)
        self.wordings = [[self.reader.spell(text) for text in row.questions] for row in faq.rows]
        self.answers = [self.reader.spell(text) for text in answers]
        self._topics, self._terms, self._letters, self._kinds = (
            _View(read, self.wordings, self.answers)
            for read in (self._read_topics, self._read_terms, _read_literally, self._read_kinds)
        )
        self._taught = self._index_taught()

    def rank(self, question: str, words: list[str], similarity: np.ndarray) -> Iterator[Candidate]:
        """The rows, best first. `similarity` is the network's opinion of each."""
        logits = self.logits(self.evidence(words, similarity))
        confidences = np.minimum(self.confidences(logits), SUREST_GUESS)
        keys = (question_key(question), " ".join(split_words(question)))
        taught = next((self._taught[key] for key in keys if key in self._taught), None)
        if taught is not None:
            confidences[:] = 0
            confidences[taught], logits[taught] = 1, math.inf
        closeness = self._terms.compare(words).cosine + self._letters.compare(words).cosine
        for number in np.argsort(-logits, kind="stable"):
            row = self.faq.rows[number]
            closest = closeness[self._starts[number] : self._starts[number + 1]].argmax()
            yield Candidate(row.questions[closest], row.answer, float(confidences[number]))

    def evidence(self, words: list[str], similarity: np.ndarray) -> dict[str, np.ndarray]:
        """Each kind of evidence, [rows]."""
        topics, terms, letters, kinds = (
            view.compare(words) for view in (self._topics, self._terms, self._letters, self._kinds)
        )
        evidence = {"network": similarity}
        for name, view in (
            ("topics", topics),
            ("terms", terms),
            ("letters", letters),
            ("kinds", kinds),
        ):
            evidence |= {
                name + ".cos": self._by_row(view.cosine),
                name + ".row": view.row_cosine,
                name + ".recall": self._by_row(view.recall),
                name + ".shared": np.log1p(view.shared),
                name + ".extra": np.log1p(view.unexplained),
                name + ".miss": -self._by_row(-np.log1p(view.missing)),
                name + ".prec": view.shared / (view.shared + view.unexplained + 1e-6),
                name + ".size": np.log1p(view.shared + view.unexplained),
            }
        return evidence

    def logits(self, evidence: Mapping[str, np.ndarray]) -> np.ndarray:
        weights = self.faq.weights
        return np.sum([weights.get(name, 0) * values for name, values in evidence.items()], axis=0)

    def confidences(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(logits - np.logaddexp.reduce(logits, initial=self.faq.weights["none"]))

    def _by_row(self, values: np.ndarray) -> np.ndarray:
        """From a value for each wording to the best of each row."""
        return np.maximum.reduceat(values, self._starts[:-1])

    def _read_topics(self, words: list[str]) -> set[str]:
        terms = find_terms(words, self.reader.topics)
        return {bare(term) for term in terms if term[0] != "?"} or set(map(bare, words))

    def _read_terms(self, words: list[str]) -> set[str]:
        terms = find_terms(words, self.reader.topics) + find_terms(words, self.reader.synonyms)
        return {term for term in terms if term[0] != "?"} or set(words)

    def _read_kinds(self, words: list[str]) -> set[str]:
        return {term for term in find_terms(words, self.reader.synonyms) if term[0] == "?"}

    def _index_taught(self) -> dict[str, int]:
        """The row of each wording, also without punctuation or accents if that fits one row."""
        exact, loose = {}, defaultdict(set)
        for number, row in enumerate(self.faq.rows):
            for question in row.questions:
                exact[question_key(question)] = number
                for key in (question_key(question), " ".join(split_words(question))):
                    loose[key].add(number)
                    loose[strip_accents(key)].add(number)
        return {key: min(rows) for key, rows in loose.items() if key and len(rows) == 1} | exact


def _read_literally(words: list[str]) -> set[str]:
    plain = [bare(word) for word in words]
    return {*plain, *map(" ".join, pairwise(plain))}


@dataclass(frozen=True)
class _Overlap:
    """What a question has in common with each wording, and with each row and its answer."""

    cosine: np.ndarray  # [wordings]
    recall: np.ndarray  # [wordings], the share of the wording that the question has
    missing: np.ndarray
    row_cosine: np.ndarray  # [rows]
    shared: np.ndarray  # [rows], the weight of the question's terms that the row has
    unexplained: np.ndarray  # [rows], and of those that it lacks


class _View:
    """An inverted index of the terms that `read` finds, weighted by their rarity (IDF)."""

    def __init__(
        self,
        read: Callable[[list[str]], set[str]],
        wordings: Sequence[Sequence[list[str]]],
        answers: Sequence[list[str]],
    ) -> None:
        self._read = read
        by_row = [[read(words) for words in row] for row in wordings]
        asked = [set().union(*row) for row in by_row]
        whole = [terms | read(words) for terms, words in zip(asked, answers, strict=True)]
        # A term counts for half in a row that has it only in the answer.
        self._frequency = Counter(term for terms in (*asked, *whole) for term in terms)
        self._most = 2 * (len(answers) + UNSEEN_ROWS)
        self._wordings = _Postings([terms for row in by_row for terms in row], self._weight)
        self._asked, self._whole = _Postings(asked, self._weight), _Postings(whole, self._weight)

    def compare(self, words: list[str]) -> _Overlap:
        weights = {term: self._weight(term) for term in sorted(self._read(words))}
        squares = {term: weight**2 for term, weight in weights.items()}
        norm = math.sqrt(sum(squares.values())) or 1
        wordings, asked, whole = self._wordings, self._asked, self._whole
        shared = whole.add_up(weights)
        # In a row's vector, a term of its questions has twice the weight of one in its answer.
        row_norms = np.sqrt(whole.squares + 3 * asked.squares)
        return _Overlap(
            cosine=wordings.add_up(squares) / (norm * np.sqrt(wordings.squares)),
            recall=wordings.add_up(weights) / wordings.totals,
            missing=wordings.totals - wordings.add_up(weights),
            row_cosine=(whole.add_up(squares) + asked.add_up(squares)) / (norm * row_norms),
            shared=shared,
            unexplained=sum(weights.values()) - shared,
        )

    def _weight(self, term: str) -> float:
        """From nearly 0 for a term of every row to 1 for a term of none."""
        return 1 - math.log(self._frequency[term] + 1) / math.log(self._most)


class _Postings:
    def __init__(self, texts: Sequence[Set[str]], weight: Callable[[str], float]) -> None:
        places = defaultdict(list)
        for place, terms in enumerate(texts):
            for term in terms:
                places[term].append(place)
        self._places = {term: np.array(places[term]) for term in sorted(places)}
        self._size = len(texts)
        tiny = 1e-9  # these two are divisors
        self.totals = self.add_up({term: weight(term) for term in self._places}) + tiny
        self.squares = self.add_up({term: weight(term) ** 2 for term in self._places}) + tiny

    def add_up(self, values: Mapping[str, float]) -> np.ndarray:
        """For each text, the sum of the values of the terms that it has."""
        sums = np.zeros(self._size)
        for term, value in values.items():
            if term in self._places:
                sums[self._places[term]] += value
        return sums
