"""The examples for language models, which need the `llm` extra."""

import json
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import ROOT
from readers import as_greedy

from ripple_agents import PolicyFailure, evaluate

pytestmark = pytest.mark.slow
PART = {"suite": "positions-v0", "positions": 20}
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            trouble = self.server.troubles.pop(0) if self.server.troubles else self.server.always
            message = {"role": "assistant", "content": as_greedy([request["messages"]])[0]}
        if trouble == "hang":
            self.server.finished.wait()
            return
        answer = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        if "temperature" in request:  # as a server of reasoning models does
            trouble, answer = 400, {"error": {"message": "temperature is not supported"}}
        body = json.dumps(self.server.altered(answer)).encode()
        self.send_response(trouble or 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After-Ms", "10")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    pytest.importorskip("openai", reason="needs the `llm` extra")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("OPENAI_API_KEY", "a test's")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.troubles, running.always, running.altered = [], None, lambda answer: answer
        running.lock, running.finished = threading.Lock(), threading.Event()
        running.url = f"http://127.0.0.1:{running.server_port}/v1"
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield running
        running.finished.set()
        running.shutdown()


def run(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_the_openai_example_outlasts_a_flaky_server_and_fails_with_a_dead_one(
    server, monkeypatch, tmp_path, capsys
):
    monkeypatch.chdir(tmp_path)
    policy = run("llm_openai.py", monkeypatch, server.url, "a/model", 20)["policy"]
    assert "a/model took 20 calls" in capsys.readouterr().out
    server.troubles = [429, 500, "hang", 429]
    score = evaluate(policy(server.url, "m", at_once=2, timeout=2), **PART).position_scores[0]
    assert score.loss == evaluate("greedy", **PART).position_loss and score.invalid_replies == 0
    for server.always, cause in {
        429: "RateLimit",
        500: "InternalServer",
        "hang": "Timeout",
    }.items():
        with pytest.raises(PolicyFailure, match=cause):
            evaluate(policy(server.url, "m", at_once=2, timeout=1, retries=0), **PART)


def test_the_openai_example_reads_the_answers_of_real_servers(server):
    def in_parts(answer):
        message = answer["choices"][0]["message"]
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Move: discard"}]}
        message["content"] = [thinking, {"type": "text", "text": message["content"]}]
        return answer

    def cut_off(answer):
        answer["choices"][0]["finish_reason"] = "length"
        return answer

    policy = runpy.run_path(str(ROOT / "examples" / "llm_openai.py"))["policy"]
    for server.altered, invalid in {in_parts: 0, cut_off: 1}.items():
        score = evaluate(policy(server.url, "m"), **PART).position_scores[0]
        assert score.invalid_replies == invalid
    server.altered = lambda answer: answer
    with pytest.raises(PolicyFailure, match="temperature is not supported"):
        evaluate(policy(server.url, "m", temperature=0), **PART)
    server.altered = lambda answer: {"error": {"message": "out of credit"}}
    with pytest.raises(PolicyFailure, match="out of credit"):
        evaluate(policy(server.url, "m"), **PART)


@pytest.mark.parametrize("at_system", ["{{ raise_exception('no system role') }}", ""])
def test_the_local_example_needs_no_pad_token_or_system_role_and_rejects_a_cut_off_reply(at_system):
    pytest.importorskip("transformers", reason="needs the `llm` extra")
    example = runpy.run_path(str(ROOT / "examples" / "llm_transformers.py"))
    tokenizer, model = example["loaded"](name := "distilbert/distilgpt2")  # it has no pad token
    tokenizer.chat_template = (
        f"{{% for m in messages %}}{{% if m.role == 'system' %}}{at_system}"
        "{% else %}{{ m.content }}{% endif %}{% endfor %}"
    )
    chats = [
        [{"role": "system", "content": "Count:"}, {"role": "user", "content": numbers}]
        for numbers in ("1, 2, 3, 4, 5", "1, 2, 3, 4, 5, 6, 7")
    ]
    assert "Count:" in example["fit_to_template"](chats[0], tokenizer)[0]["content"]
    assert example["ask"](name, 3, chats) == ["", ""]
    model.generation_config.eos_token_id = tokenizer.encode(" 8")
    assert example["ask"](name, 3, chats) == ["", ", 8"]


def test_a_real_model_goes_through_grpo_and_the_suite(monkeypatch, tmp_path, capsys):
    pytest.importorskip("trl", reason="needs the `llm` extra")
    # Without the rules a prompt is a third as long, which saves minutes on a CPU.
    monkeypatch.setattr("ripple_env.text.prompt.rules", lambda rules: "Play Ripple.")
    trainer = run("llm_grpo.py", monkeypatch, tmp_path / "model", 2, 2, SMALL_MODEL, 20)["trainer"]
    assert trainer.state.global_step == 2 and trainer.state.log_history[0]["reward"] < 0
    run("llm_transformers.py", monkeypatch, tmp_path / "model", 2, 32)
    assert "the random fallback made" in capsys.readouterr().out
