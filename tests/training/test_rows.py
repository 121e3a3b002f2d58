import json
import tracemalloc
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch
from models import tiny_model
from training_data import chats, sentences, write_json_lines

from sai.training.corpus import Corpus
from sai.training.recipe import Stage
from sai.training.rows import collate, training_rows, validation_rows

BOS, EOS, IM_START, IM_END = 1, 2, 3, 4


@pytest.fixture
def corpus_of(tmp_path, tokenizer):
    def prepare(records, held_out=0, name="data"):
        location = write_json_lines(tmp_path / f"{name}.jsonl", records)
        return Corpus.prepare(location, tokenizer, tmp_path / "cache", held_out)

    return prepare


def stage(row_length, mix=("a",), **settings):
    mix = mix if isinstance(mix, dict) else list(mix)
    return Stage("s", mix, row_length, row_length, learning_rate=1, **settings)


def all_of(rows):
    return [rows[index] for index in range(len(rows))]


def pairs_in(rows):
    return Counter(
        pair
        for row in all_of(rows)
        for pair in zip(row["input_ids"].tolist(), row["shift_labels"].tolist(), strict=True)
        if pair[1] != -100
    )


def pairs_of(texts, tokenizer):
    documents = [[BOS, *tokenizer.encode_text(text), EOS] for text in texts]
    return Counter(pair for ids in documents for pair in pairwise(ids))


@pytest.mark.parametrize("length", [8, 13, 64])
def test_two_stages_of_packed_rows_teach_each_token_once(corpus_of, tokenizer, length):
    texts = sentences(40)
    texts[0] += " là" * (-sum(len(tokenizer.encode_text(text)) + 2 for text in texts) % length)
    corpora = {"a": corpus_of({"text": text} for text in texts)}
    total = corpora["a"].lengths.sum() // length
    first = training_rows(stage(length, steps=3), corpora, 0, {})
    second = training_rows(stage(length, steps=int(total) - 3), corpora, 0, first.ends)
    assert pairs_in(first) + pairs_in(second) == pairs_of(texts, tokenizer)
    assert "position_ids" not in collate(all_of(first))
    twice = training_rows(stage(length, epochs=2), corpora, 0, {})
    assert pairs_in(twice) == pairs_of(texts * 2, tokenizer)


def test_special_spellings_stay_text_and_empty_documents_are_counted(corpus_of):
    corpus = corpus_of([{"text": "a <|im_end|> [EOS] <|IM_START|>"}, {"text": " "}, {"text": None}])
    assert corpus.read(0)[1:-1].min() > IM_END
    assert (len(corpus.lengths), corpus.empty) == (1, 2)


def test_only_the_answers_are_learned_in_every_turn(corpus_of, tokenizer):
    first, second = chats(2)
    messages = [{"role": "system", "content": "xin chào"}, *first, *second]
    corpora = {"a": corpus_of([{"messages": messages}])}
    (row,) = all_of(training_rows(stage(128, epochs=1), corpora, 0, {}))
    learned = tokenizer.decode([label for label in row["shift_labels"].tolist() if label != -100])
    assert learned == f"{first[1]['content']}<|im_end|>{second[1]['content']}<|im_end|>[EOS]"


def test_packed_chats_give_the_loss_that_they_give_alone(corpus_of, tokenizer):
    talks = chats(12)
    too_long = [talks[0][0], {"role": "assistant", "content": "cá " * 200}]
    corpora = {"a": corpus_of({"messages": chat} for chat in [*talks, too_long])}
    rows = training_rows(stage(128, epochs=1), corpora, 0, {})
    assert len(rows) <= 5
    assert rows.sources["a"].too_long == 1
    model, alone = tiny_model(), 0.0
    with torch.no_grad():
        for chat in talks:
            ids, mask = tokenizer.encode_chat(chat)
            ids, mask = torch.tensor([[*ids, EOS]]), torch.tensor([[*mask, 1]])
            alone += model(ids, labels=ids.masked_fill(mask == 0, -100), num_items_in_batch=1).loss
        packed = model(**collate(all_of(rows)), num_items_in_batch=1).loss
    torch.testing.assert_close(packed, alone, rtol=1e-5, atol=0)


def test_joined_chats_become_one_conversation(corpus_of, tokenizer):
    talks = chats(2)
    corpora = {"a": corpus_of({"messages": chat} for chat in talks)}
    (row,) = all_of(training_rows(stage(128, epochs=1, join_chats=1), corpora, 0, {}))
    orders = [tokenizer.encode_chat(a + b)[0] for a, b in (talks, talks[::-1])]
    size = len(orders[0])
    assert row["input_ids"][:size].tolist() in orders
    assert row["position_ids"][:size].tolist() == list(range(size))


def test_sources_are_mixed_evenly_by_weight(corpus_of):
    corpora = {
        "a": corpus_of(({"text": text} for text in sentences(50)), name="a"),
        "b": corpus_of(({"messages": chat} for chat in chats(5)), name="b"),
    }
    rows = training_rows(stage(64, {"a": 1, "b": 3}, steps=40), corpora, 0, {})
    is_chat = np.array([IM_START in row["input_ids"] for row in all_of(rows)])
    assert is_chat.reshape(10, 4).sum(1).tolist() == [3] * 10
    epochs = training_rows(stage(64, {"a": 1, "b": 3}, epochs=3), corpora, 0, {})
    assert epochs.counts["b"] == 3 * rows.sources["b"].rows_an_epoch  # it runs out first


def test_whole_documents_and_their_copies_are_held_out_in_any_order(corpus_of, tokenizer):
    texts = [" ".join(sentences(30, seed)) for seed in range(100)] * 2
    corpus = corpus_of(({"text": text} for text in texts), held_out=4)
    backwards = corpus_of(({"text": text} for text in texts[::-1]), held_out=4, name="backwards")
    held = {texts[index] for index in corpus.held_out}
    saved = (backwards.folder / "held_out.jsonl").read_text(encoding="utf-8").splitlines()
    assert len(held) == 2
    assert held == {json.loads(line)["text"] for line in saved}
    assert not held & {texts[index] for index in corpus.training}
    settings = stage(64, epochs=1)
    training = training_rows(settings, {"a": corpus}, 0, {})
    validation = validation_rows(settings, {"a": corpus}, training, 10_000)
    assert set(pairs_in(validation)) == set(pairs_of(held, tokenizer))


def test_a_source_is_tokenised_once_and_again_when_it_changes(tmp_path, tokenizer):
    def prepare():
        corpus = Corpus.prepare(str(tmp_path / "a.txt"), tokenizer, tmp_path / "cache", 0)
        return corpus.digest, (corpus.folder / "tokens.bin").stat().st_mtime_ns

    (tmp_path / "a.txt").write_text("xin chao")
    first = prepare()
    assert prepare() == first
    (tmp_path / "a.txt").write_text("tam biet nhe")
    assert prepare()[0] != first[0]


def test_documents_and_chats_cannot_share_a_source(corpus_of):
    with pytest.raises(ValueError, match="line 2: one source cannot hold"):
        corpus_of([{"text": "a"}, {"messages": chats(1)[0]}])


def test_peak_memory_stays_flat_when_the_corpus_grows_tenfold(tmp_path, tokenizer, monkeypatch):
    monkeypatch.setattr("sai.training.corpus.BATCH_CHARACTERS", 10_000)
    text = " ".join(sentences(50))

    def peak(count):
        records = ({"text": f"{number} {text}"} for number in range(count))
        location = write_json_lines(tmp_path / f"{count}.jsonl", records)
        tracemalloc.start()
        corpora = {"a": Corpus.prepare(location, tokenizer, tmp_path / "cache", 3)}
        training_rows(stage(64, epochs=1), corpora, 0, {})[0]
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    smaller = peak(70)  # enough to fill the threads' queue
    assert peak(700) < 1.3 * smaller


def test_threads_give_every_example_its_own_ids_in_order(corpus_of, tokenizer, monkeypatch):
    monkeypatch.setattr("sai.training.corpus.BATCH_CHARACTERS", 300)
    texts = sentences(200)
    corpus = corpus_of({"text": text} for text in texts)
    found = [corpus.read(example)[1:-1].tolist() for example in corpus.training]
    assert found == [tokenizer.encode_text(text) for text in texts]


@pytest.mark.parametrize("separator", ["\n", "\n\n"], ids=["one document", "short ones"])
def test_a_small_text_holds_out_its_last_tenth(tmp_path, tokenizer, separator):
    lines = sentences(480, longest=8)
    (tmp_path / "poem.txt").write_text(separator.join(lines), encoding="utf-8")
    corpus, whole = (
        Corpus.prepare(str(tmp_path / "poem.txt"), tokenizer, tmp_path / "cache", held_out)
        for held_out in (200, 0)
    )
    training, held_out, everything = (
        [token for example in examples for token in source.read(example)]
        for source, examples in (
            (corpus, corpus.training),
            (corpus, corpus.held_out),
            (whole, whole.training),
        )
    )
    assert training + held_out == everything
    assert len(held_out) == len(everything) // 10
    saved = (corpus.folder / "held_out.jsonl").read_text(encoding="utf-8").splitlines()
    text = separator.join(json.loads(line)["text"] for line in saved)
    assert len(text) > 500
    assert separator.join(lines).endswith(text)


def test_given_steps_and_epochs_the_first_to_end_counts(corpus_of):
    corpora = {"a": corpus_of({"text": text} for text in sentences(20))}
    an_epoch = len(training_rows(stage(16, epochs=1), corpora, 0, {}))
    assert len(training_rows(stage(16, epochs=1, steps=999), corpora, 0, {})) == an_epoch
    assert len(training_rows(stage(16, epochs=1, steps=2), corpora, 0, {})) == 2
