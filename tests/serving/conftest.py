import pytest
from live_server import live_server
from models import tiny_model

from sai.faq import Row
from sai.teaching import teach_rows

ROWS = [
    Row(
        ("Mấy giờ mở cửa?",), "8h00–21h00.\r\n\n  Giá: 1.190.000đ, mã ChaoBan50K ChaoBan50K 🦜 <b>"
    ),
    Row(("Phí giao hàng là bao nhiêu?",), "30.000đ."),
    Row(("Có được đổi trả hàng không?",), "Được, trong 7 ngày."),
    Row(("Cửa hàng ở đâu?",), "12 Lý Thường Kiệt."),
]


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture(scope="module")
def server(model, tokenizer):
    with live_server(model, tokenizer) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture(scope="module")
def bot(model, tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return teach_rows(ROWS, model=folder, steps=0, device="cpu")
