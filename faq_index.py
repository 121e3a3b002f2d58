"""Finding the texts of an FAQ that share rare terms with a question."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

UNSEEN_ROWS = 20  # so that the words of a very small FAQ still count as rare


class Rarity:
    """Inverse document frequency, from nearly 0 for a term of every row to 1 for a term of none."""

    def __init__(self, asked: Sequence[set[str]], told: Sequence[set[str]]) -> None:
        # A row counts twice if the term is in its questions, and once if only in its answer.
        self._counts: Counter[str] = Counter()
        for in_questions, in_answer in zip(asked, told, strict=True):
            self._counts.update([*in_questions, *in_questions | in_answer])
        self._scale = math.log(2 * (len(asked) + UNSEEN_ROWS))

    def __call__(self, term: str) -> float:
        return 1 - math.log(self._counts[term] + 1) / self._scale


class Index:
    """An inverted index of texts, each of which maps its terms to their counts."""

    def __init__(self, texts: Sequence[Mapping[str, float]], rarity: Rarity) -> None:
        self._rarity, self._size = rarity, len(texts)
        entries = defaultdict(list)
        for place, counts in enumerate(texts):
            weights = {term: count * rarity(term) for term, count in counts.items()}
            norm = math.hypot(*sorted(weights.values()))
            for term, weight in weights.items():
                entries[term].append((place, weight / norm))
        self._entries = {
            term: tuple(map(np.array, zip(*pairs, strict=True))) for term, pairs in entries.items()
        }

    def cosines(self, terms: Iterable[str]) -> np.ndarray:
        """The TF-IDF cosine of a question with each text."""
        weights = {term: self._rarity(term) for term in sorted(terms)}
        products = np.zeros(self._size)
        for term, weight in weights.items():
            if term in self._entries:
                places, values = self._entries[term]
                products[places] += weight * values
        return products / (math.hypot(*weights.values()) or 1)
