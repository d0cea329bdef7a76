"""Any OpenAI-compatible server as a policy: `python examples/llm_openai.py URL MODEL [POSITIONS]`.

The key comes from OPENAI_API_KEY. It needs `pip install openai`.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import openai

import ripple_agents


def text_of(answer):
    """The reply in a server's answer. One that was cut off is empty, and so is invalid."""
    choices = getattr(answer, "choices", None)
    if not choices or choices[0].finish_reason == "error":  # some send errors with status 200
        raise RuntimeError(f"the server gave no reply: {answer}")
    if choices[0].finish_reason in ("length", "content_filter"):
        return ""
    content = choices[0].message.content or ""  # a refusal has no content
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def policy(url, model, at_once=16, timeout=600, retries=6, **options):
    """`options` go with each request, as in `temperature=0` or `max_completion_tokens=8000`.

    There are none by default, since reasoning models refuse some, and need many tokens.
    """

    def ask(chats):
        # The client waits and tries again after a timeout, a rate limit or a server's error. If
        # that fails too, its error stops the policy: no move is made up.
        key = os.environ.get("OPENAI_API_KEY", "unused")
        client = openai.OpenAI(base_url=url, api_key=key, timeout=timeout, max_retries=retries)

        def reply_to(chat):
            return text_of(client.chat.completions.create(model=model, messages=chat, **options))

        with client, ThreadPoolExecutor(at_once) as threads:
            return list(threads.map(reply_to, chats))

    return ripple_agents.TextPolicy(ask, name=model)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    url, model = sys.argv[1:3]
    count = int(sys.argv[3]) if len(sys.argv) > 3 else None
    out = f"positions-{model.replace('/', '-').replace(':', '-')}"
    # Each model has its own folder, so a rerun can reuse the moves that were paid for.
    player = policy(url, model)
    print(
        ripple_agents.evaluate(player, suite="positions-v0", positions=count, out=out, resume=True)
    )
