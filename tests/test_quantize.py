import gc
import weakref

import pytest
import torch
from models import tiny_model
from peft import LoraConfig, get_peft_model

import sai

TEXT = (
    "Sông Hồng bắt nguồn từ Trung Quốc, chảy qua Hà Nội rồi đổ ra biển Đông. Đồng bằng hai bên bờ "
    "sông là nơi trồng lúa lớn của miền Bắc. Vào mùa mưa, nước sông dâng cao và mang theo nhiều "
    "phù sa, nên người dân đã đắp đê từ hàng nghìn năm trước để bảo vệ làng mạc và ruộng đồng."
)


def test_the_starter_loses_under_half_a_percent(starter, tokenizer):
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    small = sai.load(device="cpu")[0].quantize("int8")
    with torch.no_grad():
        exact, rounded = (model(ids, labels=ids).loss.item() for model in (starter, small))
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.005)


def test_the_float_weights_are_freed_and_the_head_stays_tied():
    model = tiny_model()
    count, old = model.num_parameters(), weakref.ref(model.embed.weight)
    model.quantize("int8").quantize("int8")
    gc.collect()
    tensors = [*model.parameters(), *model.buffers()]
    assert old() is None
    assert sum({t.data_ptr(): t.untyped_storage().nbytes() for t in tensors}.values()) < 1.1 * count
    assert model.lm_head.weight is model.embed.weight


def test_what_cannot_be_done_is_refused(tmp_path):
    with pytest.raises(ValueError, match="int4"):
        tiny_model().quantize("int4")
    with pytest.raises(ValueError, match="merge"):
        get_peft_model(tiny_model(), LoraConfig(target_modules=["wo"])).quantize("int8")
    with pytest.raises(ValueError, match="quantized"):
        tiny_model().quantize("int8").save_pretrained(tmp_path)
    assert not list(tmp_path.iterdir())
