"""GRPO with TRL: `python examples/llm_grpo.py FOLDER [STEPS] [GROUP] [MODEL] [TOKENS]`.

A step samples GROUP replies to one position, of at most TOKENS tokens. It saves the model in
FOLDER, for `llm_transformers.py`. It needs `pip install ".[llm]"`.
"""

import sys
from pathlib import Path

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

import ripple_agents

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

if len(sys.argv) < 2 or Path(sys.argv[1]).exists():
    sys.exit(f"Give a folder that does not exist yet.\n\n{__doc__}")
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 100
group = int(sys.argv[3]) if len(sys.argv) > 3 else 8
model = sys.argv[4] if len(sys.argv) > 4 else MODEL
# A model that reasons needs thousands of tokens. The default model would only ramble.
usual_tokens = 32 if model == MODEL else 4096
max_tokens = int(sys.argv[5]) if len(sys.argv) > 5 else usual_tokens


def reward(completions, completion_ids, **columns):
    """`text_reward`, for which a reply that was cut off is invalid."""
    finished = [
        completion if len(tokens) < max_tokens else ""
        for completion, tokens in zip(completions, completion_ids, strict=True)
    ]
    return ripple_agents.text_reward(finished, **columns)


config = GRPOConfig(
    output_dir=sys.argv[1],
    max_steps=steps,
    per_device_train_batch_size=group,
    num_generations=group,
    max_completion_length=max_tokens,
    learning_rate=2e-5,
    # Dividing by each group's deviation would blow up the critic's noise between equal moves.
    scale_rewards="none",
    use_cpu=not torch.cuda.is_available(),
    bf16=torch.cuda.is_available(),
    activation_checkpointing=False,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
)
trainer = GRPOTrainer(
    model,
    reward_funcs=reward,
    args=config,
    train_dataset=Dataset.from_list(ripple_agents.positions(steps, seed=0)),
)
trainer.train()
trainer.save_model()
