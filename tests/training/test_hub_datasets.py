"""The real `datasets` library, reading from the stand-in Hub."""

import io

import datasets
import pytest
from hub_stand_in import Repository
from hub_stand_in import hub as hub

from sai.training.sources import read_examples

CARD = b"""---
configs:
- config_name: 2023.vi
  data_files: [{split: train, path: a.parquet}, {split: test, path: b.parquet}]
- config_name: 2023.en
  data_files: a.parquet
---
"""


@pytest.fixture
def publish(hub, monkeypatch, tmp_path):
    settings = {
        "HF_ENDPOINT": hub.url,
        "HF_HUB_OFFLINE": False,
        "HF_DATASETS_CACHE": tmp_path / "datasets",
        # These two would call other hosts.
        "HF_UPDATE_DOWNLOAD_COUNTS": False,
        "USE_PARQUET_EXPORT": False,
    }
    for name, value in settings.items():
        monkeypatch.setattr(datasets.config, name, value)
    return lambda name, files: hub.repositories.update({name: Repository(False, files)})


def texts(location):
    return [example.texts for example in read_examples(location)]


def parquet(*documents):
    """With a column of pictures, which would fail to decode."""
    pictures = [{"bytes": b"no picture", "path": None}] * len(documents)
    table = datasets.Dataset.from_dict({"text": documents, "picture": pictures})
    table.cast_column("picture", datasets.Image()).to_parquet(file := io.BytesIO())
    return file.getvalue()


def test_a_config_and_a_split(publish):
    files = {"README.md": CARD, "a.parquet": parquet("một", "hai"), "b.parquet": parquet("ba")}
    publish("lan/wiki", files)
    assert texts("lan/wiki:2023.vi") == [["một"], ["hai"]]
    assert texts("lan/wiki:2023.vi@test") == [["ba"]]
    for location, cause in [
        ("lan/wiki", "2023.en"),
        ("lan/wiki:2023.vi@dev", "Bad split: dev"),
        ("lan/other", "doesn't exist"),
    ]:
        with pytest.raises(OSError, match=f"(?s){location} is no file.*{cause}"):
            texts(location)


def test_cells_stay_text_and_a_bad_row_is_named(publish):
    files = {
        "README.md": b"---\ndataset_info: {features: [{name: question, dtype: float64}, "
        b"{name: answer, dtype: bool}]}\n---\n",
        "train.csv": b"question,answer\n007,NA\n1e5,TRUE\n",
        "test.csv": b"question,answer\na,b\nc,\n",
    }
    publish("lan/faq", files)
    assert texts("lan/faq") == [["007", "NA"], ["1e5", "TRUE"]]
    with pytest.raises(ValueError, match="lan/faq@test, row 2: the answer is empty"):
        texts("lan/faq@test")
