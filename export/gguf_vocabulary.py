"""SAI's tokenizer for llama.cpp, whose Unigram tokenizer neither lower-cases nor reads bytes.

The file's normaliser does both. It rewrites each byte of a character outside the vocabulary as a
name, `[BYTE_E4]`, and the byte's token takes that name as its text. Such a token would also print
its name, so the model writes bytes through twins: 128 extra tokens of llama.cpp's byte type.
"""

import unicodedata
from collections.abc import Iterator
from itertools import permutations

import gguf
import torch

from ..tokenization_sai import BOS, EOS, IM_END, SPECIAL_TOKENS, UNK, SAITokenizer
from ..tokenization_text import EMOJI, normalize
from .charsmap import compile_charsmap
from .fast_tokenizer import PORTABLE_CHAT_TEMPLATE, scored_pieces

HIGH_BYTES = range(0x80, 0x100)
# Of the later ones, only the tags and selectors are changed by `normalize`.
CODE_POINTS = [*range(1, 0x30000), *range(0xE0000, 0xE01F0)]
REGION_FLAGS = ("gbeng", "gbsct", "gbwls")  # the only ones that Unicode recommends


def add_vocabulary(writer: gguf.GGUFWriter, tokenizer: SAITokenizer, rows: int) -> None:
    """Add the tokenizer of a model whose embedding has `rows` rows, before the twins."""
    tokens = [(text, score, gguf.TokenType.NORMAL) for text, score in scored_pieces(tokenizer)]
    letters = {text for text, _, _ in tokens if len(text) == 1} | {" "}
    tokens += [(f"[UNUSED_{n}]", 0.0, gguf.TokenType.UNUSED) for n in range(len(tokens), rows)]
    tokens += [(f"<0x{byte:02X}>", 0.0, gguf.TokenType.BYTE) for byte in HIGH_BYTES]
    for byte, index in enumerate(_byte_ids(tokenizer)):
        letter = chr(byte)
        if byte in HIGH_BYTES:
            tokens[index] = (_byte_name(byte), 0.0, gguf.TokenType.NORMAL)
        elif byte and letter not in letters and normalize(letter) == letter:  # such as a newline
            tokens[index] = (letter, 0.0, gguf.TokenType.NORMAL)
        else:
            tokens[index] = (tokens[index][0], 0.0, gguf.TokenType.BYTE)
    for index, token in tokenizer.added_tokens_decoder.items():
        if index >= len(SPECIAL_TOKENS):
            kind = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
            tokens[index] = (token.content, 0.0, kind)
    tokens[: len(SPECIAL_TOKENS)] = [(text, 0.0, gguf.TokenType.CONTROL) for text in SPECIAL_TOKENS]

    texts, scores, kinds = zip(*tokens, strict=True)
    writer.add_tokenizer_model("t5")  # llama.cpp's name for Unigram
    writer.add_token_list(texts)
    writer.add_token_scores(scores)
    writer.add_token_types(kinds)
    writer.add_precompiled_charsmap(compile_charsmap(_normalizer_rules(letters)))
    writer.add_add_space_prefix(True)
    writer.add_remove_extra_whitespaces(False)
    writer.add_unk_token_id(UNK)
    writer.add_pad_token_id(UNK)
    writer.add_bos_token_id(BOS)
    writer.add_eos_token_id(EOS)
    writer.add_eot_token_id(IM_END)
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(False)
    writer.add_chat_template(PORTABLE_CHAT_TEMPLATE)


def with_twins(
    embedding: torch.Tensor, tokenizer: SAITokenizer
) -> tuple[torch.Tensor, torch.Tensor]:
    """The embedding and the output head, with the twins' rows appended."""
    named = _byte_ids(tokenizer)[HIGH_BYTES.start :]
    embedding = torch.cat([embedding, embedding[named]])
    head = embedding.clone()
    head[named] = embedding[BOS]  # as unlikely as [BOS], which is never a target in training
    return embedding, head


def _byte_ids(tokenizer: SAITokenizer) -> list[int]:
    return tokenizer.sp_model.piece_to_id([f"<0x{byte:02X}>" for byte in range(0x100)])


def _byte_name(byte: int) -> str:
    return f"[BYTE_{byte:02X}]"  # in capitals, which no normalised text has


def _normalizer_rules(letters: set[str]) -> dict[bytes, bytes]:
    def spell(letter: str) -> str:
        if letter.isascii() or letter in letters:
            return letter
        return "".join(map(_byte_name, letter.encode()))

    # The longest match wins, so a byte's rule fires only if no rule knows the whole character.
    rules = {bytes([byte]): _byte_name(byte).encode() for byte in HIGH_BYTES}
    changed = [text for text in _spellings() if normalize(text) != text]
    for text in [*sorted(letters), *changed, *_emoji_sequences()]:
        rules[text.encode()] = "".join(map(spell, normalize(text))).encode()
    return rules


def _spellings() -> Iterator[str]:
    """Every character, and each way to type it as a letter followed by combining marks."""
    for character in map(chr, CODE_POINTS):
        decomposed = unicodedata.normalize("NFD", character)
        base, marks = decomposed[0], decomposed[1:]
        yield from dict.fromkeys([character, decomposed])
        if marks and all(map(unicodedata.combining, marks)):
            for order in map("".join, permutations(marks)):
                for composed in range(len(marks)):
                    yield unicodedata.normalize("NFC", base + order[:composed]) + order[composed:]


def _emoji_sequences() -> Iterator[str]:
    """Where an invisible character is kept. A rule cannot look back, so each place is listed."""
    for emoji in EMOJI.findall("".join(map(chr, CODE_POINTS))):
        for ending in ("\ufe0e", "\ufe0f", "\u200d", "\ufe0f\u200d"):
            yield emoji + ending
    yield "\ufe0f\u20e3"  # the end of a keycap
    for region in REGION_FLAGS:
        yield "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in f"{region}\x7f")
