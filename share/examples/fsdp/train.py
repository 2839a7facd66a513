"""FSDP2 that saves in the background with async_save, and resumes on any number of ranks."""

import argparse
import os
from typing import Any

import run_client
import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import async_save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

BATCH = 48  # over all ranks


def state_of(model: torch.nn.Module, optimizer: torch.optim.Optimizer, step: int) -> dict[str, Any]:
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "step": step}


def batch_of(step: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """This rank's share of a batch that depends only on the step, and not on the number of ranks."""
    x = torch.randn(BATCH, 8, generator=torch.Generator().manual_seed(step))
    x = x[dist.get_rank() :: dist.get_world_size()].to(device)
    return x, x.sin().sum(dim=1, keepdim=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--width", type=int, default=256)
    args = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    # A background save makes collective calls of its own, which must not mix with those of training.
    save_group: Any = dist.new_group(backend="gloo")

    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(8, args.width),
        torch.nn.Tanh(),
        torch.nn.Linear(args.width, args.width),
        torch.nn.Tanh(),
        torch.nn.Linear(args.width, 8),
    )
    fully_shard(model, mesh=init_device_mesh(device.type, (dist.get_world_size(),)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    first = 1
    if folder := run_client.latest_checkpoint():
        state = state_of(model, optimizer, 0)
        load(state, checkpoint_id=folder)
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        first = state["step"] + 1

    saving: Any = None  # the future of the latest save
    for step in range(first, args.steps + 1):
        x, y = batch_of(step, device)
        loss = torch.nn.functional.mse_loss(model(x).sum(dim=1, keepdim=True), y)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()

        run_client.log(step, loss=loss)
        now = run_client.step(step)
        if now.checkpoint or step == args.steps:
            if saving:
                saving.result()  # one group can serve only one save at a time
            with run_client.checkpoint(step) as folder:
                state = state_of(model, optimizer, step)
                saving = async_save(state, checkpoint_id=folder, process_group=save_group)
                run_client.commit_after(saving)
        if now.stop:
            break

    if saving:
        saving.result()  # the save needs its group until it is done
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
