"""A local model as a policy: `python examples/llm_transformers.py [MODEL] [POSITIONS] [TOKENS]`.

TOKENS limits the length of a reply. As a spec it is `examples/llm_transformers.py:policy`. It needs
`pip install ".[llm]"`.
"""

import contextlib
import functools
import sys

import jinja2
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed

import ripple_agents

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH = 8


@functools.cache  # a tournament makes its policies again for each batch of games
def loaded(name):
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    dtype = "auto" if torch.cuda.is_available() else torch.float32  # many CPUs are slow in 16 bits
    return tokenizer, AutoModelForCausalLM.from_pretrained(name, device_map="auto", dtype=dtype)


def fit_to_template(chat, tokenizer):
    """Move the rules to the user's message, if the template refuses or drops a system message."""
    system, user, *rest = chat
    with contextlib.suppress(jinja2.TemplateError):
        if system["content"] in tokenizer.apply_chat_template(chat, tokenize=False):
            return chat
    return [{"role": "user", "content": f"{system['content']}\n\n{user['content']}"}, *rest]


def end_tokens(tokenizer, model):
    ends = model.generation_config.eos_token_id
    ends = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id}
    return sorted(ends - {None})


def ask(name, max_new_tokens, chats):
    tokenizer, model = loaded(name)
    context = getattr(model.config, "max_position_embeddings", sys.maxsize)
    ends, replies = end_tokens(tokenizer, model), []
    for start in range(0, len(chats), BATCH):
        batch = [fit_to_template(chat, tokenizer) for chat in chats[start : start + BATCH]]
        inputs = tokenizer.apply_chat_template(
            batch, add_generation_prompt=True, padding=True, return_tensors="pt"
        ).to(model.device)
        length = inputs["input_ids"].shape[1]
        # It samples as its makers set it to, since greedy decoding can make reasoning loop.
        outputs = model.generate(
            **inputs,
            max_new_tokens=min(max_new_tokens, context - length),
            eos_token_id=ends,
            pad_token_id=tokenizer.pad_token_id,
        )
        for tokens in outputs[:, length:].tolist():
            was_cut_off = set(tokens).isdisjoint(ends)  # then the reply is empty, and so invalid
            replies.append(
                "" if was_cut_off else tokenizer.decode(tokens, skip_special_tokens=True)
            )
    return replies


def policy(name=MODEL, max_new_tokens=None):
    if max_new_tokens is None:
        # A model that reasons needs thousands of tokens. The default model would only ramble.
        max_new_tokens = 32 if name == MODEL else 8192
    return ripple_agents.TextPolicy(functools.partial(ask, name, max_new_tokens), name=name)


if __name__ == "__main__":
    name = sys.argv[1] if len(sys.argv) > 1 else MODEL
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 100
    tokens = int(sys.argv[3]) if len(sys.argv) > 3 else None
    set_seed(0)
    player = policy(name, tokens)
    print(ripple_agents.evaluate(player, "random", suite="positions-v0", positions=count))
