"""A local language model as a policy: `python examples/llm_transformers.py [MODEL] [POSITIONS]`.

As a spec it is `examples/llm_transformers.py:policy`. It needs `pip install ".[llm]"`.
"""

import functools
import sys

import ripple_agents

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH, MAX_NEW_TOKENS = 8, 32  # a model that reasons needs far more tokens


@functools.cache  # a tournament makes its policies again for each batch of games
def loaded(name):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    return tokenizer, AutoModelForCausalLM.from_pretrained(name, device_map="auto")


def ask(name, chats):
    (tokenizer, model), replies = loaded(name), []
    for start in range(0, len(chats), BATCH):
        inputs = tokenizer.apply_chat_template(
            chats[start : start + BATCH],
            add_generation_prompt=True,
            padding=True,
            return_tensors="pt",
        ).to(model.device)
        tokens = model.generate(**inputs, max_new_tokens=MAX_NEW_TOKENS, do_sample=False)
        new_tokens = tokens[:, inputs["input_ids"].shape[1] :]
        replies += tokenizer.batch_decode(new_tokens, skip_special_tokens=True)
    return replies


def policy(name=MODEL):
    return ripple_agents.TextPolicy(functools.partial(ask, name), name=name)


if __name__ == "__main__":
    name = sys.argv[1] if len(sys.argv) > 1 else MODEL
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 100
    print(ripple_agents.evaluate(policy(name), "random", suite="positions-v0", positions=count))
