"""A training program in miniature, which starts in milliseconds. Its ranks exchange a value at every step.

toy.py client|files [--steps N] [--resume FILE]: `client` uses run_client; `files` knows nothing of run, and
saves by itself and on TERM. Without --steps it trains until the run folder has a file `finish`.
A file `order-RANK` there holds Python for that rank to run once, after its next step.
"""

import argparse
import hashlib
import json
import os
import signal
import socket
import time
from pathlib import Path


def advance(weight, step, rank):
    return hashlib.sha256(f"{weight} {step} {rank}".encode()).hexdigest()


def combine(parts):
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def undisturbed(steps, world):
    weight = ""
    for step in range(1, steps + 1):
        weight = combine(advance(weight, step, rank) for rank in range(world))
    return weight


class Group:
    def __init__(self, rank, world):
        self.rank = rank
        address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        if rank == 0:
            with socket.create_server(("", address[1]) if address[0] != "127.0.0.1" else address) as server:
                peers = [server.accept()[0] for _ in range(world - 1)]
        else:
            while (peer := socket.socket()).connect_ex(address) != 0:
                peer.close()
                time.sleep(0.01)
            peers = [peer]
        self.peers = [peer.makefile("rw") for peer in peers]

    def gather(self, value):
        """Every rank's value, on every rank."""
        values = [[self.rank, value]]
        if self.rank == 0:
            values = sorted(values + [item for peer in self.peers for item in self.receive(peer)])
        for peer in self.peers:
            print(json.dumps(values), file=peer, flush=True)
        return [value for _, value in (values if self.rank == 0 else self.receive(self.peers[0]))]

    @staticmethod
    def receive(peer):
        if line := peer.readline():
            return json.loads(line)
        raise RuntimeError("Connection closed by peer")  # as Gloo says


def write(path, step, weight, pause):
    with path.open("w") as file:
        print(step, file=file, flush=True)
        time.sleep(pause)
        print(weight, file=file)


def read(path):
    step, weight = path.read_text().split()
    if weight != undisturbed(int(step), int(os.environ["WORLD_SIZE"])):
        raise ValueError(f"{path} is damaged")
    return int(step), weight


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=["client", "files"])
    parser.add_argument("--steps", type=int)
    parser.add_argument("--resume", type=Path)
    parser.add_argument("--pause", type=float, default=0.02, help="seconds for a step, and for a save")
    args = parser.parse_args()
    rank, world, home = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), Path(os.environ["RUN_DIR"])

    terms = []
    if args.kind == "client":
        import run_client

        if folder := run_client.latest_checkpoint():
            args.resume = folder / f"rank-{rank}"
    else:
        signal.signal(signal.SIGTERM, lambda *_: terms.append(True))
    step, weight = read(args.resume) if args.resume else (0, "")
    group = Group(rank, world)
    print(f"attempt {os.environ['RUN_ATTEMPT']} on {socket.gethostname()} starts after step {step}")

    done = step == args.steps
    while not done:
        step += 1
        time.sleep(args.pause)
        names = os.listdir(home)  # NFS would remember that a name was missing
        shared = group.gather([advance(weight, step, rank), bool(terms), "finish" in names])
        parts, stops, finishes = zip(*shared, strict=True)
        weight, stop, done = combine(parts), any(stops), step == args.steps or any(finishes)
        if args.kind == "files" and step % 10 == 0:
            print("step", step)
        if args.kind == "client":
            run_client.log(step, loss=1 / step)
            due, stop = run_client.step(step)
            if due or done:
                with run_client.checkpoint(step) as folder:
                    write(folder / f"rank-{rank}", step, weight, args.pause)
        elif rank == 0 and (stop or done or step % 10 == 0):
            (home / "ckpt").mkdir(exist_ok=True)
            write(home / f"ckpt/step-{step}.txt", step, weight, args.pause)
        if stop and not done:
            return
        if (order := home / f"order-{rank}").name in names:
            text = order.read_text()
            order.unlink()
            exec(text)
    if rank == 0:
        (home / "result.json").write_text(json.dumps({"steps": step, "weight": weight, "world": world}))


if __name__ == "__main__":
    main()
