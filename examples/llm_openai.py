"""Any OpenAI-compatible server as a policy: `python examples/llm_openai.py URL MODEL [POSITIONS]`.

The key comes from OPENAI_API_KEY. It needs `pip install openai`.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import openai

import ripple_agents


def policy(url, model, at_once=16, timeout=120, retries=6):
    def ask(chats):
        # The client waits and tries again after a timeout, a rate limit or a server's error. If
        # that fails too, its error stops the policy: no move is made up.
        key = os.environ.get("OPENAI_API_KEY", "unused")
        client = openai.OpenAI(base_url=url, api_key=key, timeout=timeout, max_retries=retries)

        def reply_to(chat):
            answer = client.chat.completions.create(model=model, messages=chat, temperature=0)
            return answer.choices[0].message.content or ""  # a refusal has no content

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
