"""Starting ranks by other means than `run submit`."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from support import BUILD, HOLD, RUN, Project, events, losses, rank_env, wait_for_ranks, wait_until

TRAIN = BUILD / "bin/run-train"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
OPEN_MPI = [Path(sys.prefix) / "bin/mpirun", "--allow-run-as-root", "--bind-to", "none"]
MPICH = ["mpiexec.hydra"]
TWO_BY_TWO = ["resources.nodes=2", "resources.ranks_per_node=2"]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The losses of four ranks under `run`."""
    project = Project(tmp_path_factory.mktemp("expected"))
    return losses(project.submit(project.gpt(), "resources.ranks_per_node=4", "--local"))


def check_only_run(project, expected):
    assert os.listdir(project.dir / "runs") == ["job"]
    (folder,) = (project.dir / "runs/job").iterdir()
    assert losses(folder) == pytest.approx(expected, abs=1e-5)
    assert (folder / "checkpoints/last/manifest.json").exists()
    assert events(folder, "ended")[-1]["outcome"] == "completed"
    return folder


@pytest.mark.train
def test_under_torchrun_on_two_nodes(lab, expected):
    shape = ["--nnodes=2", "--nproc-per-node=2", "--master-addr=gpu01", "--no-python", TRAIN, lab.gpt()]
    for process in [
        lab.start_on(f"gpu0{node + 1}", *TORCHRUN, f"--node-rank={node}", *shape) for node in range(2)
    ]:
        lab.finish(process)
    folder = check_only_run(lab, expected)
    lab.run("resume", "train.steps=30", "--wait")
    assert list(losses(folder)) == list(range(1, 31))
    assert events(folder, "arrived")[0]["workers"] == 4


@pytest.mark.train
def test_a_restart_by_torchrun_continues_in_the_same_folder(project):
    settings = [project.gpt(), "train.steps=400", "checkpoint.every=10"]
    shape = [
        "--nproc-per-node=2",
        "--max-restarts=1",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    process = project.start(*TORCHRUN, *shape, "--no-python", TRAIN, *settings)
    folder = project.dir / "runs/job/run_1"
    wait_until((folder / "checkpoints/last").exists, "there is a checkpoint")
    os.kill(events(folder, "started")[0]["pid"], signal.SIGKILL)
    assert "resuming from the checkpoint" in project.finish(process).stdout
    assert os.listdir(folder.parent) == ["run_1"]


@pytest.mark.train
@pytest.mark.parametrize(
    "mpirun", [OPEN_MPI, pytest.param(MPICH, marks=pytest.mark.tooling(*MPICH))], ids=["Open MPI", "MPICH"]
)
def test_under_mpirun_on_two_nodes_with_no_master_given(lab, expected, mpirun):
    allocation = ["salloc", "--nodes=2", "--ntasks-per-node=2", "--nodelist=gpu[02-03]", *mpirun, "-n", "4"]
    # One launch for both: Open MPI's mpirun now and then hangs if its ranks exit at once.
    lab.call(*allocation, "sh", "-c", f"'{RUN}' env --json >place-$$ && exec '{TRAIN}' {lab.gpt()}")
    places = [json.loads(file.read_text()) for file in lab.dir.glob("place-*")]
    assert sorted(
        (p["launcher"], p["rank"], p["world_size"], p["node_rank"], p["local_rank"]) for p in places
    ) == [("mpi", rank, 4, rank // 2, rank % 2) for rank in range(4)]
    assert events(check_only_run(lab, expected), "started")[0]["host"] == "gpu02"


@pytest.mark.train
def test_under_srun_with_pmi_and_no_worker(lab, expected):
    lab.call("srun", "--mpi=pmi2", "-N2", "-n4", TRAIN, lab.gpt())
    check_only_run(lab, expected)


@pytest.mark.train
@pytest.mark.parametrize("master", ["gpu03", "[fd00::3]"], ids=["by name", "IPv6"])
def test_two_machines_started_by_hand(lab, expected, master):
    for number in (3, 4):
        lab.finish(
            lab.start_on(
                f"gpu0{number}", "ip", "addr", "replace", f"fd00::{number}/64", "dev", "eth0", "nodad"
            )
        )
    settings = [lab.gpt(), *TWO_BY_TWO, f"launch.master_addr={master}"]
    second = lab.start_on("gpu04", RUN, "worker", *settings, "launch.node_rank=1")
    lab.finish(lab.start_on("gpu03", RUN, "submit", *settings, "launch.node_rank=0", "--local"))
    lab.finish(second)
    assert "node_rank" not in (check_only_run(lab, expected) / "config.toml").read_text()


@pytest.mark.train
def test_ranks_started_by_hand_need_not_know_their_local_size(lab, expected):
    group = ["WORLD_SIZE=4", "MASTER_ADDR=127.0.0.1", "MASTER_PORT=21999"]
    config = lab.gpt()
    for process in [
        lab.start("env", *group, f"RANK={r}", f"LOCAL_RANK={r}", TRAIN, config) for r in range(4)
    ]:
        lab.finish(process)
    check_only_run(lab, expected)


@pytest.mark.train
def test_run_train_alone_trains_and_continues_a_folder(project):
    assert "usage: run-train CONFIG" in project.call(TRAIN, status=2).stderr
    assert "did you mean" in project.call(TRAIN, project.gpt(), "train.step=3", status=2).stderr
    assert "is for 4 ranks" in project.call(TRAIN, "job.toml", "resources.gpus_per_node=4", status=2).stderr
    assert not (project.dir / "runs").exists()
    project.call(TRAIN, "job.toml")
    assert "nothing is left to train" in project.call(TRAIN, "runs/job/run_1").stdout


@pytest.mark.train
def test_a_model_of_ones_own(project):
    config = project.command(
        [str(BUILD / "tests/own-model")], "resources.ranks_per_node = 2\noptimizer.lr = 0.05\nmodel.power = 1"
    )
    slow_start = ["model.delay=24", "recovery.start_timeout=20s", "recovery.max_restarts=0"]
    log = project.submit(config, *slow_start, "--local") / "logs/rank-0.log"
    assert float(log.read_text().rpartition("slope ")[2]) == pytest.approx(3, abs=0.01)


def test_a_config_for_four_gpus_started_by_hand_in_one_task_has_four_ranks(lab):
    config = lab.command(["env"], "resources.gpus_per_node = 4")
    for start in (["worker", config], ["submit", config, "--local"], ["submit", config, "--here"]):
        folder = Path(lab.call("srun", "--gres=gpu:4", "-c4", RUN, *start).stdout.strip())
        assert [rank_env(folder, rank)["RUN_DEVICE"] for rank in range(4)] == ["0", "1", "2", "3"]


def test_here_uses_the_allocation_that_the_shell_is_in(lab):
    config = lab.command(["env"])
    assert "--here needs an allocation" in lab.run("submit", config, "--here", status=2).stderr
    salloc = ["salloc", "-N3", "--ntasks-per-node=4", RUN, "submit", config, "--here"]
    assert "has 3 nodes" in lab.call(*salloc, "resources.nodes=4", status=2).stderr
    assert "needs 8 CPUs" in lab.call(*salloc, "resources.cpus_per_rank=8", status=2).stderr
    assert not (lab.dir / "runs").exists()
    answer = json.loads(lab.call(*salloc, *TWO_BY_TWO, "--json").stdout)
    env = rank_env(Path(answer["run_dir"]), 3)
    assert (env["SLURM_JOB_ID"], env["WORLD_SIZE"], env["GROUP_RANK"]) == (answer["job_id"], "4", "1")


def test_ctrl_c_here_ends_only_that_step_and_the_run_resumes_in_the_same_allocation(lab):
    """The other run, a step of the same job on the same nodes, shares neither coordinator nor master port."""
    job = lab.call(
        "sbatch", "--parsable", "-N2", "--ntasks-per-node=2", "--wrap", "sleep 1000"
    ).stdout.strip()
    lab.wait_for_state(job, "RUNNING")
    lab.env["SLURM_JOB_ID"] = job
    config = lab.command("env; " + HOLD)
    (first, folder), (second, other) = (
        lab.submit_in_background(config, *TWO_BY_TWO, "--here") for _ in range(2)
    )
    for run in (folder, other):
        wait_for_ranks(run, 4)
    assert rank_env(folder, 3)["MASTER_PORT"] != rank_env(other, 3)["MASTER_PORT"]
    first.send_signal(signal.SIGINT)
    lab.finish(first, 130)
    for run in (folder, other):
        (run / "go").touch()
    lab.finish(second)
    lab.run("resume", folder, "--here")


def test_a_heterogeneous_step(lab):
    task = [RUN, "worker", lab.command(["env"])]
    folder = Path(lab.call("srun", "-N1", "-n2", *task, ":", "-N2", "-n2", *task).stdout.strip())
    places = [
        (env["GROUP_RANK"], env["LOCAL_WORLD_SIZE"]) for env in (rank_env(folder, rank) for rank in range(4))
    ]
    assert places == [("0", "2"), ("0", "2"), ("1", "1"), ("2", "1")]


def test_a_task_that_sees_one_gpu_uses_device_0(lab):
    config = lab.command(["env"], 'resources.gpus_per_node = 2\nslurm.gpu_request = "per-task"')
    folder = lab.submit(config, "--wait")
    seen = [
        (env["CUDA_VISIBLE_DEVICES"], env["RUN_DEVICE"])
        for env in (rank_env(folder, rank) for rank in range(2))
    ]
    assert seen == [("0", "0"), ("1", "0")]


def test_the_interface_decides_the_masters_address(lab):
    config = lab.command(["env"], 'resources.nodes = 2\nslurm.nodelist = "gpu[01-02]"')
    env = rank_env(lab.submit(config, "launch.interface=eth0", "--wait"), 1)
    assert (env["MASTER_ADDR"], env["GLOO_SOCKET_IFNAME"], env["NCCL_SOCKET_IFNAME"]) == (
        "10.77.0.1",
        "eth0",
        "=eth0",
    )
    assert "one of: lo, eth0" in lab.run("submit", config, "launch.interface=ib0", "--wait", status=1).stderr
    assert "GLOO_SOCKET_IFNAME" not in rank_env(
        lab.submit(config, "--wait", env={"NCCL_SOCKET_IFNAME": "^lo,docker"}), 1
    )


def test_the_master_may_go_by_a_name_that_is_not_its_own(lab, edit_hosts):
    edit_hosts(lambda _, text: text + "10.77.0.1 gpu01i\n")
    config = lab.command(
        ["env"], 'resources.nodes = 2\nslurm.nodelist = "gpu[01-02]"\nlaunch.master_addr = "{first_host}i"'
    )
    assert rank_env(lab.submit(config, "--wait"), 1)["MASTER_ADDR"] == "gpu01i"


def test_jobs_with_ids_9000_apart_never_join_each_other(lab):
    """The lab cannot wait for such ids, so its real steps are told that they have them."""
    config = lab.command("env; " + HOLD)
    srun = ["srun", "--nodelist=gpu[01-02]", "-N2", "env"]
    steps = [lab.start(*srun, f"SLURM_JOB_ID={job}", RUN, "worker", config) for job in (500, 9500)]
    folders = [Path(step.stdout.readline().strip()) for step in steps]
    for folder in folders:
        wait_for_ranks(folder, 2)
    assert {rank_env(folder, 1)["MASTER_PORT"] for folder in folders} == {"20500", "20501"}
    for step, folder in zip(steps, folders, strict=True):
        (folder / "go").touch()
        lab.finish(step)


def test_a_child_that_the_worker_inherits_does_not_pass_for_a_rank(lab):
    config = lab.command("touch {run_dir}/ran-$RANK")
    early = "{ until [ -e runs/job/run_1/events/lead-0.jsonl ]; do sleep 0.01; done; } & echo $! >child"
    late = 'until [ -s child ] && [ ! -e "/proc/$(cat child)" ]; do sleep 0.01; done'
    task = f"if [ $SLURM_PROCID = 0 ]; then {early}; else {late}; fi; exec '{RUN}' worker {config}"
    folder = Path(lab.call("srun", "-N2", "sh", "-c", task).stdout.strip())
    assert sorted(path.name for path in folder.glob("ran-*")) == ["ran-0", "ran-1"]


def test_a_worker_that_fails_before_it_arrives_fails_the_run(lab):
    prolog = lab.dir / lab.write(
        '#!/bin/sh\n[ "$SLURM_PROCID" = 0 ] || echo export RUN_KEY=short\n', "prolog"
    )
    prolog.chmod(0o755)
    config = lab.command(["true"], f'resources.nodes = 2\nslurm.srun_args = ["--task-prolog={prolog}"]')
    result = lab.run("submit", config, "--wait", status=1)
    folder = Path(result.stdout.strip())
    assert f"log: {folder}/logs/job.log" in result.stderr
    assert events(folder, "ended")[0]["outcome"] == "failed"


def test_a_step_that_is_interrupted_for_no_known_reason_has_failed(lab):
    (lab.dir / lab.write("#!/bin/sh\nexit 130\n", "srun")).chmod(0o755)
    config = lab.command(["true"], f'setup.job = ["export PATH={lab.dir}:$PATH"]\nrecovery.max_restarts = 0')
    folder = lab.submit(config, "--wait", status=1)
    assert [event["outcome"] for event in events(folder, "ended")] == ["failed"]


def test_last_is_also_a_run_that_a_worker_made(project):
    project.submit(project.command(["true"]), "--local")
    newest = project.run("worker", "job.toml").stdout
    assert project.run("resume", "--local").stdout == newest


def test_fewer_ranks_than_configured_never_go_unsaid(lab):
    worker = [RUN, "worker", lab.command(["true"]), "resources.ranks_per_node=4"]
    assert "is for 4 ranks, but 2 were started" in lab.call("srun", "-N1", "-n2", *worker).stderr


@pytest.mark.tooling(*MPICH)
def test_a_lone_worker_under_mpirun_does_not_pass_for_four_ranks(project):
    worker = [RUN, "worker", project.command(["true"]), "resources.ranks_per_node=4"]
    assert "only this one was started" in project.call(*MPICH, "-n", "1", *worker, status=2).stderr


@pytest.mark.tooling(*MPICH)
def test_mpirun_as_the_command_is_the_innermost_launcher(lab):
    folder = lab.submit(lab.command([*MPICH, "-n", "2", str(RUN), "env", "--json"]), "--local")
    places = [json.loads(line) for line in (folder / "logs/rank-0.log").read_text().splitlines()]
    assert sorted((place["launcher"], place["rank"]) for place in places) == [("mpi", 0), ("mpi", 1)]


@pytest.mark.tooling(*MPICH)
def test_an_mpi_program_is_restarted_in_a_new_job_step(lab):
    text = """
import ctypes
mpi, world = ctypes.CDLL("libmpich.so.12", ctypes.RTLD_GLOBAL), 0x44000000
mpi.MPI_Init(None, None)
mpi.MPI_Barrier(world)
if (rank, attempt) == (1, 0): raise ValueError("boom")
mpi.MPI_Barrier(world)
mpi.MPI_Finalize()
"""
    settings = "resources.nodes = 2\nslurm.srun_args = ['--mpi=pmi2']\nrecovery.restart = true"
    folder = lab.submit(lab.python(text, settings), "--wait")
    assert len(events(folder, "needs_new_job_step")) == 1
    assert "ValueError: boom" in lab.why(folder)["detail"]


def test_an_option_that_srun_refuses_is_named(lab):
    folder = lab.submit(
        lab.command(["true"], "slurm.srun_args = ['--cpu-bind=nonsense']"),
        "recovery.max_restarts=0",
        "--wait",
        status=1,
    )
    assert "nonsense" in lab.why(folder)["detail"]


def test_a_loopback_master_is_refused_for_several_nodes(lab):
    result = lab.run("submit", lab.command(["true"]), *TWO_BY_TWO, env={"MASTER_ADDR": "localhost"}, status=2)
    assert "unset MASTER_ADDR" in result.stderr


def test_machines_with_different_settings_do_not_start(lab):
    worker = [RUN, "worker", lab.command(["true"]), "resources.nodes=2", "launch.master_addr=gpu01"]
    first, second = (
        lab.start_on(f"gpu0{n + 1}", *worker, f"launch.node_rank={n}", f"params.a={n}") for n in range(2)
    )
    assert "has other settings than" in lab.finish(first, 1).stderr
    lab.finish(second, 1)
