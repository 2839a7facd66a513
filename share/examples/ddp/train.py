"""Fits a linear model with plain DistributedDataParallel. It is written for torchrun."""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def make_data() -> TensorDataset:
    x = torch.randn(256, 3, generator=torch.Generator().manual_seed(0))
    return TensorDataset(x, x @ torch.tensor([[2.0], [-3.0], [0.5]]))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--out", type=Path, default=Path("result.json"))
    args = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    data = make_data()
    sampler: DistributedSampler[int] = DistributedSampler(data)
    layer = torch.nn.Linear(3, 1, bias=False).to(device)
    model = DistributedDataParallel(layer)
    optimizer = torch.optim.SGD(model.parameters(), lr=args.lr)
    steps = 0
    for epoch in range(10):
        sampler.set_epoch(epoch)
        for x, y in DataLoader(data, batch_size=8, sampler=sampler):
            loss = torch.nn.functional.mse_loss(model(x.to(device)), y.to(device))
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            steps += 1

    if dist.get_rank() == 0:
        args.out.write_text(
            json.dumps({"ranks": dist.get_world_size(), "steps": steps, "weight": layer.weight[0].tolist()})
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
