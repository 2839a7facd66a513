"""A Hugging Face Trainer script that knows nothing of run. It teaches a tiny GPT-2 to count."""

import argparse

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

TOKENS = 64


def counting(samples: int) -> list[dict[str, torch.Tensor]]:
    rows = [(start + torch.arange(16)) % TOKENS for start in range(samples)]
    return [{"input_ids": row, "labels": row} for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--output_dir", default="out")
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()

    set_seed(0)
    shape = {"vocab_size": TOKENS, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config.from_dict({**shape, "bos_token_id": 0, "eos_token_id": 0}))
    settings = TrainingArguments(
        args.output_dir,
        max_steps=args.steps,
        learning_rate=3e-3,
        logging_steps=10,
        eval_strategy="epoch",
        save_strategy="no",
        use_cpu=not torch.cuda.is_available(),
        report_to="none",
    )
    trainer = Trainer(model, settings, train_dataset=counting(2048), eval_dataset=counting(64))
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
