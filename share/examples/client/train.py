"""Plain DistributedDataParallel that survives preemption, time limits and failures, through run_client."""

import argparse
import os

import run_client
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=2000)
    last = parser.parse_args().steps

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    torch.manual_seed(0)
    layer = torch.nn.Linear(3, 1, bias=False).to(device)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.02)
    first = 1
    if folder := run_client.latest_checkpoint():
        state = torch.load(folder / "state.pt", map_location=device)
        layer.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first = state["step"] + 1
    model = DistributedDataParallel(layer)

    for step in range(first, last + 1):
        # The batch depends only on step and rank, so a resumed run sees what an undisturbed one would.
        torch.manual_seed(step * dist.get_world_size() + dist.get_rank())
        x = torch.randn(8, 3)
        y = x @ torch.tensor([[2.0], [-3.0], [0.5]]) + 0.1 * torch.randn(8, 1)
        loss = torch.nn.functional.mse_loss(model(x.to(device)), y.to(device))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()

        if step % 10 == 0:
            run_client.log(step, loss=loss)
        now = run_client.step(step)
        if now.checkpoint or step == last:
            with run_client.checkpoint(step) as folder:  # every rank enters
                if dist.get_rank() == 0:
                    state = {"step": step, "model": layer.state_dict(), "optimizer": optimizer.state_dict()}
                    torch.save(state, folder / "state.pt")
        if now.stop:
            break

    dist.destroy_process_group()


if __name__ == "__main__":
    main()
