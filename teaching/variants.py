"""Made-up wordings of an FAQ's questions, from which the network learns what matters in each."""

from collections import defaultdict
from random import Random

from ..faq_matcher import Matcher
from ..faq_meaning import Phrase, split_phrases
from ..tokenization_sai import SAITokenizer

LONGEST_VARIANT = 24  # words
MOST_INSERTIONS = 3
# The chances of each change to a wording, to one of its phrases, and to an insertion.
MIX, ROTATE = 0.5, 0.3
REWORD, DROP = 0.3, 0.2
FILLER = 0.7


class Variants:
    def __init__(self, matcher: Matcher, tokenizer: SAITokenizer, random: Random) -> None:
        self.random, self.reader = random, matcher.reader
        self.wordings = [[each.words for each in row] for row in matcher.wordings]
        self.answers = [each.words for each in matcher.answers]
        self.fillers = [phrase for phrase, name in self.reader.synonyms.items() if not name]
        self.groups: dict[str, list[Phrase]] = defaultdict(list)
        for table in (self.reader.synonyms, self.reader.topics):
            for phrase, names in table.items():
                for name in names.split():
                    self.groups[name].append(phrase)
        starts = (piece[1:] for piece in sorted(tokenizer.get_vocab()) if piece.startswith("▁"))
        self.vocabulary = [word for word in starts if word.isalpha()] or ["x"]

    def of_row(self, row: int) -> list[str]:
        """A wording, mixed with another or with the answer, reworded, thinned out and padded."""
        random = self.random
        words = random.choice(self.wordings[row])
        other = random.choice(self.wordings[row])
        other = self.answers[row] if other is words else other
        if len(other) > 2 and random.random() < MIX:
            first, second = random.sample([self._part(words, 0, 5), self._part(other, 2, 6)], 2)
            words = first + second
        phrases = [self._reword(phrase) for phrase in split_phrases(words, self.reader.topics)]
        phrases = [phrase for phrase in phrases if random.random() > DROP] or phrases
        if random.random() < ROTATE:
            cut = random.randint(0, len(phrases))
            phrases = phrases[cut:] + phrases[:cut]
        return self._pad(phrases)

    def of_nothing(self) -> list[str]:
        """A question that no row answers: the fillers and question words of one, and any others."""
        synonyms = self.reader.synonyms
        phrases = [
            phrase if synonyms.get(phrase, phrase[0])[:1] in ("", "?") else self._any_word()
            for phrase in split_phrases(self._any_wording(), synonyms)
        ]
        return self._pad([*phrases, self._any_word()])

    def _part(self, words: list[str], shortest: int, longest: int) -> list[str]:
        start = self.random.randrange(len(words) or 1)
        return words[start : start + self.random.randint(shortest, longest)]

    def _reword(self, phrase: Phrase) -> Phrase:
        names = self.reader.topics.get(phrase, "").split()
        if names and self.random.random() < REWORD:
            return self.random.choice(self.groups[self.random.choice(names)])
        return phrase

    def _pad(self, phrases: list[Phrase]) -> list[str]:
        """Insert fillers, and now and then a word from another row or from nowhere."""
        random = self.random
        for _ in range(random.randint(0, MOST_INSERTIONS)):
            stray = random.choice([self._any_word(), tuple(self._part(self._any_wording(), 1, 1))])
            inserted = random.choice(self.fillers) if random.random() < FILLER else stray
            phrases.insert(random.randint(0, len(phrases)), inserted)
        return [word for phrase in phrases for word in phrase][:LONGEST_VARIANT]

    def _any_wording(self) -> list[str]:
        return self.random.choice(self.random.choice(self.wordings))

    def _any_word(self) -> Phrase:
        return (self.random.choice(self.vocabulary),)
