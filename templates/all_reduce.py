"""A rank of `run doctor --live`: joins the others as a training program would, and sums over them."""

import importlib.util
import os
import socket
import sys
import time

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
PATIENCE = 120  # seconds


def with_torch() -> "tuple[int, str]":
    from datetime import timedelta

    import torch
    import torch.distributed as dist

    device = torch.device("cpu")
    if "RUN_DEVICE" in os.environ:
        if not torch.cuda.is_available():
            sys.exit(f"the run asks for GPUs, but PyTorch {torch.__version__} can use none here")
        device = torch.device("cuda", int(os.environ["RUN_DEVICE"]))
        torch.cuda.set_device(device)
    backend = "gloo" if device.type == "cpu" else "nccl"
    dist.init_process_group(backend, timeout=timedelta(seconds=PATIENCE))
    values = torch.full((1 << 18,), RANK + 1, device=device)
    dist.all_reduce(values)
    total = int(values[-1])
    dist.destroy_process_group()
    return total, f"PyTorch {torch.__version__} on {device}, backend {backend}"


def with_sockets() -> "tuple[int, str]":
    how = f"plain TCP, since {sys.executable} has no PyTorch"
    port = int(os.environ["MASTER_PORT"])
    socket.setdefaulttimeout(PATIENCE)
    if RANK == 0:
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        with socket.create_server(("", port), family=family, dualstack_ipv6=both) as server:
            peers = [server.accept()[0] for _ in range(RANKS - 1)]
        total = 1 + sum(int(peer.makefile().readline()) for peer in peers)
        for peer in peers:
            peer.sendall(b"%d\n" % total)
        return total, how
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            with socket.create_connection((os.environ["MASTER_ADDR"], port)) as master:
                master.sendall(b"%d\n" % (RANK + 1))
                return int(master.makefile().readline()), how
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


total, how = with_torch() if importlib.util.find_spec("torch") else with_sockets()
if total != RANKS * (RANKS + 1) // 2:
    sys.exit(f"the all-reduce gave a wrong sum: {total}")
print(f"all-reduce: {RANKS} ranks agree, with {how}")
