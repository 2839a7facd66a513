"""Trains a small character model as nanoGPT does: its own loop, one ckpt.pt, and the loss on stdout."""

import argparse
import time
from pathlib import Path

import torch
from torch import nn

CONTEXT = 8
TEXT = torch.tensor(list(Path(__file__).read_bytes()))
SPLITS = {"train": TEXT[: len(TEXT) * 9 // 10], "val": TEXT[len(TEXT) * 9 // 10 :]}


def loss_of_batch(model: nn.Module, split: str) -> torch.Tensor:
    windows = SPLITS[split].unfold(0, CONTEXT + 1, 1)
    batch = windows[torch.randint(len(windows), (32,))]
    return nn.functional.cross_entropy(model(batch[:, :-1]), batch[:, -1])


@torch.no_grad()
def estimate_loss(model: nn.Module, split: str) -> float:
    return sum(loss_of_batch(model, split).item() for _ in range(5)) / 5


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--out_dir", type=Path, default=Path("out"))
    parser.add_argument("--init_from", choices=["scratch", "resume"], default="scratch")
    parser.add_argument("--max_iters", type=int, default=2000)
    parser.add_argument("--eval_interval", type=int, default=100)
    parser.add_argument("--log_interval", type=int, default=10)
    args = parser.parse_args()

    torch.manual_seed(1337)
    model = nn.Sequential(nn.Embedding(256, 16), nn.Flatten(), nn.Linear(CONTEXT * 16, 256))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    first = 0
    args.out_dir.mkdir(exist_ok=True)
    if args.init_from == "resume":
        checkpoint = torch.load(args.out_dir / "ckpt.pt")
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        first = checkpoint["iter_num"]

    for iter_num in range(first, args.max_iters + 1):
        if iter_num % args.eval_interval == 0:
            train, val = estimate_loss(model, "train"), estimate_loss(model, "val")
            print(f"step {iter_num}: train loss {train:.4f}, val loss {val:.4f}")
            if iter_num > first:
                state = {
                    "model": model.state_dict(),
                    "optimizer": optimizer.state_dict(),
                    "iter_num": iter_num,
                }
                torch.save(state, args.out_dir / "ckpt.pt")
        start = time.perf_counter()
        loss = loss_of_batch(model, "train")
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if iter_num % args.log_interval == 0:
            print(
                f"iter {iter_num}: loss {loss.item():.4f}, time {(time.perf_counter() - start) * 1000:.2f}ms"
            )


if __name__ == "__main__":
    main()
