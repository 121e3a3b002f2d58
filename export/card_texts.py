"""The fixed passages and examples of a model card."""

SAI_EXAMPLE = """\
from transformers import AutoModelForCausalLM, AutoTokenizer

{model_id_line}
tokenizer = AutoTokenizer.from_pretrained(model_id, trust_remote_code=True)
model = AutoModelForCausalLM.from_pretrained(model_id, trust_remote_code=True)
print(model.generate({question}, tokenizer{options}))
"""
NATIVE_EXAMPLE = """\
from transformers import AutoModelForCausalLM, AutoTokenizer

{model_id_line}
tokenizer = AutoTokenizer.from_pretrained(model_id{tokenizer_code})
model = AutoModelForCausalLM.from_pretrained(model_id)
inputs = {inputs}
output = model.generate(**inputs, max_new_tokens={new_tokens})
print(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
"""
CHAT_INPUTS = """tokenizer.apply_chat_template(
    [{"role": "user", "content": "Hà Nội là gì?"}], add_generation_prompt=True, return_tensors="pt"
)"""
PLAIN_INPUTS = 'tokenizer("Hà Nội là", return_tensors="pt")'

SAI_INTRODUCTION = """\
A small language model in the SAI architecture, which thongbuind designed. The Python files here
are its runtime, under the Apache-2.0 licence. Numba is optional, and speeds up a CPU."""
AXK2_INTRODUCTION = """\
A language model in the A.X-K2 architecture, which SK Telecom designed. Transformers runs the
network natively."""
BOT_INTRODUCTION = """\
A bot that `sai teach` made. **It holds its whole FAQ ({answers:,} answers, with their questions) as
plain text in `faq.json`, so anyone who can see this repository can read it.** Each reply is a
taught answer exactly as written, a short list of taught questions to choose from, or a refusal."""
STARTER_INTRODUCTION = """\
This is SAI's starter. It has memorised one sentence each about some 1,500 topics, most from the
Vietnamese Wikipedia of 2021, and is trained to decline other requests."""
