"""Made-up wordings of an FAQ's questions, from which the network learns what matters in each."""

from collections import defaultdict
from random import Random

from ..faq_matcher import Matcher
from ..faq_meaning import Phrase, split_phrases
from ..faq_spelling import bare
from ..tokenization_sai import SAITokenizer

LONGEST_VARIANT = 24  # words
P = dict(answer=0.5, drop=0.2, swap=0.3, rotate=0.3, noise=3, stranger=0.3, bare=0.0, near=0.0)


class Variants:
    def __init__(self, matcher: Matcher, tokenizer: SAITokenizer, random: Random) -> None:
        self.matcher, self.random = matcher, random
        reader = matcher.reader
        self.wordings = [[each.words for each in row] for row in matcher.wordings]
        self.fillers = [phrase for phrase, term in reader.synonyms.items() if not term]
        self.groups: dict[str, list[Phrase]] = defaultdict(list)
        for table in (reader.synonyms, reader.topics):
            for phrase, terms in table.items():
                for term in terms.split():
                    self.groups[term].append(phrase)
        pieces = (piece[1:] for piece in sorted(tokenizer.get_vocab()) if piece[0] == "▁")
        self.strangers = [piece for piece in pieces if piece.isalpha()] or ["x"]

    def of_row(self, row: int) -> list[str]:
        """A wording, mixed with a part of the answer, reworded, thinned out and padded."""
        random = self.random
        words, answer = random.choice(self.wordings[row]), self.matcher.answers[row].words
        if len(answer) > 2 and random.random() < P["answer"]:
            parts = [self._stretch(words, 0, 5), self._stretch(answer, 2, 6)]
            random.shuffle(parts)
            words = parts[0] + parts[1]
        phrases = [self._reword(each) for each in split_phrases(words, self.matcher.reader.topics)]
        phrases = [phrase for phrase in phrases if random.random() > P["drop"]] or phrases
        if random.random() < P["rotate"]:
            cut = random.randint(0, len(phrases))
            phrases = phrases[cut:] + phrases[:cut]
        return self._pad(phrases)

    def of_nothing(self) -> list[str]:
        """A question that no row answers: one of the FAQ's, about something else."""
        random, synonyms = self.random, self.matcher.reader.synonyms
        words = random.choice(random.choice(self.wordings))
        phrases = [
            phrase
            if synonyms.get(phrase, "x")[:1] in ("", "?") or random.random() < P["near"]
            else (random.choice(self.strangers),)
            for phrase in split_phrases(words, synonyms)
        ]
        return self._pad([*phrases, (random.choice(self.strangers),)])

    def _stretch(self, words: list[str], shortest: int, longest: int) -> list[str]:
        start = self.random.randrange(len(words) or 1)
        return words[start : start + self.random.randint(shortest, longest)]

    def _reword(self, phrase: Phrase) -> Phrase:
        terms = self.matcher.reader.topics.get(phrase, "").split()
        if terms and self.random.random() < P["swap"]:
            return self.random.choice(self.groups[self.random.choice(terms)])
        return phrase

    def _pad(self, phrases: list[Phrase]) -> list[str]:
        random = self.random
        for _ in range(random.randint(0, P["noise"])):
            stray = random.random() < P["stranger"]
            other = (
                random.choice(random.choice(self.wordings))
                if random.random() < 0.5
                else self.strangers
            )
            noise = (
                (random.choice(other or self.strangers),) if stray else random.choice(self.fillers)
            )
            phrases.insert(random.randint(0, len(phrases)), noise)
        words = [word for phrase in phrases for word in phrase][:LONGEST_VARIANT]
        return [bare(word) if random.random() < P["bare"] else word for word in words]
