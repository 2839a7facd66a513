import os
import random

import run_client
import torch
import torch.distributed as dist
from common import Points, args, begin_step, loss_of, network, write_final_model
from torch.utils.data import DataLoader, DistributedSampler

torch.manual_seed(0)
random.seed(0)
model, data = network(), Points(160)
options = {"batch_size": 8, "num_workers": args.workers, "shuffle": True}
if "RANK" in os.environ and "accelerate" not in args.variant:
    if not dist.is_initialized():
        dist.init_process_group("gloo")
    options |= {"shuffle": False, "sampler": DistributedSampler(data)}
    if "fsdp" in args.variant:
        from torch.distributed.fsdp import fully_shard

        fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    torch.manual_seed(dist.get_rank())
loader = DataLoader(data, **options)
optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
scaler = torch.amp.GradScaler(
    "cpu", growth_interval=4, growth_factor=1.01, enabled="fsdp" not in args.variant
)
if "accelerate" in args.variant:
    import accelerate

    scaler = torch.amp.GradScaler("cpu", enabled=False)
    accelerator = accelerate.Accelerator(cpu=True)
    model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)

state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "scaler": scaler}
for step, batch in run_client.loop(loader, epochs=args.epochs, **state):
    begin_step(step)
    loss = loss_of(model, batch)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    scheduler.step()
    run_client.log(step, loss=loss)

begin_step("after-0")
weights = model.state_dict()
write_final_model(
    {name: one.full_tensor() if "fsdp" in args.variant else one for name, one in weights.items()}
)
if dist.is_initialized() and __name__ == "__main__":
    dist.destroy_process_group()
