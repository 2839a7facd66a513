"""Jobs on a real Slurm cluster, with shell commands for ranks."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from support import HOLD, RUN, events, process_stat, rank_env, wait_for_ranks, wait_until

TWO_BY_TWO = "[resources]\nnodes = 2\nranks_per_node = 2"


@pytest.mark.parametrize("tasks", ["per-rank", "per-node"])
def test_ranks_get_their_places(lab, tasks):
    config = lab.command(
        "env; echo HOST=$(hostname)", "[resources]\nnodes = 2\ngpus_per_node = 2\ncpus_per_rank = 2"
    )
    answer = json.loads(lab.run("submit", config, f"launch.tasks={tasks}", "--wait", "--json").stdout)
    envs = [rank_env(Path(answer["run_dir"]), rank) for rank in range(4)]
    places = [
        (e["RANK"], e["WORLD_SIZE"], e["GROUP_RANK"], e["LOCAL_RANK"], e["LOCAL_WORLD_SIZE"]) for e in envs
    ]
    assert places == [(str(rank), "4", str(rank // 2), str(rank % 2), "2") for rank in range(4)]
    assert envs[0]["HOST"] != envs[2]["HOST"]
    assert {(e["MASTER_ADDR"], e["MASTER_PORT"], e["CUDA_VISIBLE_DEVICES"]) for e in envs} == {
        (envs[0]["HOST"], str(20000 + int(answer["job_id"]) % 9000), "0,1")
    }
    assert not {"RUN_SUPERVISOR", "RUN_FROZEN_CONFIG"} & set(envs[0])
    assert not (lab.home / ".config/run/key").exists()  # the supervisor's secret has served


def test_env_follows_a_step_that_uses_part_of_the_job(lab):
    step = ["srun", "-N2", "-n3", "--nodelist=gpu0[2-3]", RUN, "env", "--json"]
    places = [
        json.loads(line)
        for line in lab.call("salloc", "-N4", "--ntasks-per-node=2", *step).stdout.splitlines()
    ]
    assert sorted(place["rank"] for place in places) == [0, 1, 2]
    assert sorted(place["local_world_size"] for place in places) == [1, 2, 2]
    assert {(p["world_size"], p["master_addr"], *p["hosts"]) for p in places} == {
        (3, "gpu02", "gpu02", "gpu03")
    }


def test_a_failed_rank_ends_the_others_and_fails_the_job(lab):
    process, folder = lab.submit_in_background(lab.command("echo last words; " + HOLD, TWO_BY_TWO), "--wait")
    os.kill(wait_for_ranks(folder, 4)[3], signal.SIGKILL)
    assert "rank 3 on gpu02 was killed by SIGKILL\n  | last words" in lab.finish(process, 1).stderr
    lab.wait_for_state(lab.job_of(folder), "FAILED")
    lab.wait_for_no_processes()


def test_a_killed_worker_fails_the_run(lab):
    process, folder = lab.submit_in_background(
        lab.command('echo "WORKER=$PPID"; ' + HOLD, TWO_BY_TWO), "--wait"
    )
    wait_for_ranks(folder, 4)
    os.kill(int(rank_env(folder, 2)["WORKER"]), signal.SIGKILL)
    assert "lost worker 2 on gpu02" in lab.finish(process, 1).stderr


def test_two_jobs_on_the_same_nodes_both_finish(lab):
    config = lab.command("env; " + HOLD, TWO_BY_TWO + '\n[slurm]\nnodelist = "gpu[01-02]"')
    runs = [lab.submit_in_background(config, "--wait") for _ in range(2)]
    for _, folder in runs:
        wait_for_ranks(folder, 4)
    for process, folder in runs:
        (folder / "go").touch()
        lab.finish(process)
        assert rank_env(folder, 3)["RUN_DIR"] == str(folder)


@pytest.mark.release
def test_64_submits_at_once_get_64_folders_and_jobs(lab):
    config = lab.command(["true"], '[slurm]\nsbatch_args = ["--hold"]')
    script = f"for i in $(seq 64); do '{RUN}' submit {config} --json & done; wait"
    answers = [json.loads(line) for line in lab.call("sh", "-c", script).stdout.splitlines()]
    assert len({answer["run_dir"] for answer in answers}) == 64
    queue = lab.call("squeue", "-h", "-o", "%i %o").stdout.splitlines()
    assert sorted(queue) == sorted(f"{answer['job_id']} {answer['run_dir']}/job.sbatch" for answer in answers)


def test_odd_names_survive_directive_shell_and_srun(lab):
    name = 'it\'s 100%j "é" $HOME `id` #1 a"=0"'
    folder = lab.submit(lab.command(["env"]), f"run.name={name}", "--wait")
    assert folder == lab.dir / "runs" / name / "run_1"
    assert rank_env(folder, 0)["RUN_DIR"] == str(folder)
    assert "begins in job" in (folder / "logs/job.log").read_text()
    assert lab.call("squeue", "-h", "-t", "all", "-j", lab.job_of(folder), "-o", "%j").stdout == name + "\n"


def test_a_refusal_is_shown_and_leaves_nothing(lab):
    result = lab.run("submit", lab.command(["true"]), "slurm.partition=nope", status=1)
    assert "invalid partition" in result.stderr.lower()
    assert result.stdout == ""
    assert not (lab.dir / "runs").exists()


def test_a_refused_resume_leaves_the_run_as_it_was(lab):
    folder = lab.submit(lab.command(["true"]), "--wait")
    before = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    lab.run("resume", folder, "slurm.partition=nope", status=1)
    assert {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before
    lab.run("resume", lab.job_of(folder), "--wait")


def test_when_sbatch_times_out_the_folder_stays(lab):
    """A frozen controller takes the job when it thaws, long after sbatch has given up."""
    state = Path(f"/tmp/slurm-lab-{lab.env['LAB']}")
    hasty = lab.dir / lab.write((state / "slurm.conf").read_text() + "MessageTimeout=2\n", "hasty.conf")
    controller = int((state / "slurmctld.pid").read_text())
    os.kill(controller, signal.SIGSTOP)
    try:
        result = lab.call("env", f"SLURM_CONF={hasty}", RUN, "submit", lab.command(HOLD), status=1)
    finally:
        os.kill(controller, signal.SIGCONT)
    assert "unclear whether Slurm took the job" in result.stderr
    folder = Path(result.stdout.strip())
    wait_for_ranks(folder, 1)
    assert "still queued or running" in lab.run("resume", folder, status=1).stderr


def test_a_job_whose_id_was_lost_is_looked_up(lab):
    """A site's wrapper around the real sbatch swallows the answer."""
    real = lab.call("sh", "-c", "command -v sbatch").stdout.strip()
    (lab.tmp / "sbatch").write_text(f'#!/bin/sh\n{real} "$@" >/dev/null\n')
    (lab.tmp / "sbatch").chmod(0o755)
    result = lab.run("submit", lab.command(HOLD), "--json", env={"PATH": f"{lab.tmp}:{lab.env['PATH']}"})
    assert json.loads(result.stdout)["job_id"] == lab.call("squeue", "-h", "-o", "%i").stdout.strip()


def test_a_cluster_that_sbatch_names_is_asked_later(lab):
    real = lab.call("sh", "-c", "command -v sbatch").stdout.strip()
    for cluster in (lab.env["LAB"], "c2"):
        (lab.tmp / "sbatch").write_text(f'#!/bin/sh\necho Welcome; echo "$({real} "$@");{cluster}"\n')
        (lab.tmp / "sbatch").chmod(0o755)
        folder = lab.submit(
            lab.command(["true"], 'slurm.sbatch_args = ["--hold"]'),
            env={"PATH": f"{lab.tmp}:{lab.env['PATH']}"},
        )
        assert events(folder, "submitted")[0]["cluster"] == cluster
        # The lab has no accounting, so it cannot reach c2; and its own answer for that id must not count.
        said = lab.run("resume", folder, status=1).stderr
        assert ("may still be running" if cluster == "c2" else "still queued") in said


def test_ctrl_c_ends_the_wait_and_not_the_job(lab):
    process, folder = lab.submit_in_background(lab.command(HOLD), "--wait")
    wait_for_ranks(folder, 1)
    wait_until(lambda: events(folder, "submitted"), "the job is recorded")
    process.send_signal(signal.SIGINT)
    assert "scancel" in lab.finish(process, 130).stderr
    assert lab.state(lab.job_of(folder)) == "RUNNING"


@pytest.mark.parametrize(
    ("how", "sbatch_args"),
    [([], "[]"), (["--batch", "--signal=TERM"], "[]"), (["--batch", "--signal=TERM"], '["--signal=B:USR1"]')],
    ids=["job", "batch step only", "beside a warning signal"],
)
def test_a_cancelled_run_ends_and_can_be_resumed(lab, how, sbatch_args):
    config = lab.command(HOLD, TWO_BY_TWO)
    process, folder = lab.submit_in_background(config, f"slurm.sbatch_args={sbatch_args}", "--wait")
    ranks = wait_for_ranks(folder, 4)
    assert "still queued or running" in lab.run("resume", folder, status=1).stderr
    lab.call("scancel", *how, lab.job_of(folder))
    assert "did not finish" in lab.finish(process, 1).stderr
    assert not any(map(process_stat, ranks))
    lab.wait_for_no_processes()
    (folder / "go").touch()
    lab.run("resume", "--wait")
    assert [event["outcome"] for event in events(folder, "ended")] == ["interrupted", "completed"]


def test_the_wait_ends_with_the_run_and_not_with_its_notification(lab):
    hold = 'notify.command = "until [ -e {run_dir}/go ]; do sleep 0.05; done; touch {run_dir}/told"'
    folder = lab.submit(lab.command(["true"], hold), "--wait")
    assert lab.state(lab.job_of(folder)) == "RUNNING"
    (folder / "go").touch()
    lab.wait_for_no_processes()
    assert (folder / "told").exists()


def test_a_job_cancelled_in_the_queue_ends_the_wait(lab):
    process, folder = lab.submit_in_background(
        lab.command(["true"], 'slurm.sbatch_args = ["--hold"]'), "--wait"
    )
    lab.call("scancel", lab.job_of(folder))
    assert "ended as CANCELLED" in lab.finish(process, 1).stderr


def test_the_script_can_be_submitted_by_hand_but_not_twice_at_once(lab):
    folder = lab.submit(lab.command(HOLD, TWO_BY_TWO))
    wait_for_ranks(folder, 4)
    lab.wait_for_state(lab.call("sbatch", "--parsable", folder / "job.sbatch").stdout.strip(), "FAILED")
    assert "is in use" in (folder / "logs/job.log").read_text()
    (folder / "go").touch()
    lab.wait_for_state(lab.job_of(folder), "COMPLETED")
    lab.wait_for_state(lab.call("sbatch", "--parsable", folder / "job.sbatch").stdout.strip(), "COMPLETED")
    assert len(events(folder, "arrived")) == 2


def test_a_worker_under_plain_srun_makes_one_folder(lab):
    result = lab.call(
        "srun", "-N2", "--ntasks-per-node=2", "-m", "cyclic", RUN, "worker", lab.command(["env"])
    )
    (folder,) = (lab.dir / "runs/job").iterdir()
    assert result.stdout == f"{folder}\n"
    assert [rank_env(folder, rank)["GROUP_RANK"] for rank in range(4)] == ["0", "1", "0", "1"]
    assert events(folder, "ended")[0]["outcome"] == "completed"


def test_the_master_is_on_rank_0s_host_even_if_that_is_not_the_first(lab):
    hosts = {"SLURM_HOSTFILE": str(lab.dir / lab.write("gpu03\ngpu01\ngpu03\n", "hosts"))}
    config = lab.command("env; echo HOST=$(hostname)")
    folder = Path(lab.call("srun", "-n3", "-m", "arbitrary", RUN, "worker", config, env=hosts).stdout.strip())
    assert rank_env(folder, 0)["HOST"] == "gpu03"
    assert {rank_env(folder, rank)["MASTER_ADDR"] for rank in range(3)} == {"gpu03"}


@pytest.mark.parametrize(
    ("on_gpu02", "hint"),
    [("exit 0", "launch.timeout"), ("export RUN_KEY=some-other-long-key", "another key")],
    ids=["absent", "wrong key"],
)
def test_the_timeout_names_who_is_missing(lab, on_gpu02, hint):
    config = lab.command(["true"], 'launch.timeout = "3s"')
    task = f"if [ $SLURM_PROCID = 3 ]; then {on_gpu02}; fi; exec '{RUN}' worker {config}"
    result = lab.call("srun", "-N2", "--ntasks-per-node=2", "sh", "-c", task, status=1)
    assert "only 3 of 4 workers arrived in 3s; missing: gpu02 (1 of 2)" in result.stderr
    assert hint in result.stderr
    assert list((lab.dir / "runs/job/run_1/logs").glob("rank-*")) == []


STRANGER = """
import socket, sys
for payload in (b"GET / HTTP/1.1\\r\\n\\r\\n", b"\\xff" * 64, b"\\0\\0\\0\\3a b"):
    with socket.create_connection(("gpu01", int(sys.argv[1])), timeout=60) as lead:
        lead.sendall(payload)
        while lead.recv(4096):
            pass
"""


def mix(a, b):
    """As in src/base/random.hpp."""

    def scramble(x):
        x = (x + 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    return scramble(scramble(a) ^ b)


def test_strangers_are_turned_away_and_the_run_goes_on(lab):
    config = lab.command(["true"])
    late = f"until [ $SLURM_PROCID = 0 ] || [ -e go ]; do sleep 0.05; done; exec '{RUN}' worker {config}"
    step = lab.start("srun", "-N2", "--nodelist=gpu[01-02]", "sh", "-c", late)
    listening = ["ss", "-Hltn", "sport >= 10000 and sport < 20000"]
    line = wait_until(lambda: lab.finish(lab.start_on("gpu01", *listening)).stdout, "the coordinator listens")
    lab.call(sys.executable, "-c", STRANGER, line.split()[3].rpartition(":")[2])

    # A real worker of a job whose first port is the same. Its own coordinator never comes.
    job = int(lab.call("squeue", "-h", "-o", "%i").stdout)
    other = next(other for other in range(job + 1, 10**7) if mix(other, 0) % 10000 == mix(job, 0) % 10000)
    place = {"JOB_ID": other, "STEP_ID": 0, "STEP_NODELIST": "gpu[01-02]", "STEP_TASKS_PER_NODE": "1(x2)"}
    place |= {"PROCID": 1, "NODEID": 1, "LOCALID": 0}
    env = {f"SLURM_{name}": str(value) for name, value in place.items()}
    assert (
        "it belongs to another job"
        in lab.run("worker", "job.toml", "launch.timeout=500ms", env=env, status=1).stderr
    )
    (lab.dir / "go").touch()
    lab.finish(step)


def test_a_submit_from_inside_a_job_is_like_one_from_a_login_node(lab):
    inner = [
        RUN,
        "submit",
        lab.command(["env"], TWO_BY_TWO + '\nmemory = "1G"'),
        "slurm.partition=train",
        "--wait",
    ]
    result = lab.call("srun", "--mem-per-cpu=100", "-c2", *inner, env={"SBATCH_PARTITION": "urgent"})
    env = rank_env(Path(result.stdout.strip()), 3)
    assert (env["WORLD_SIZE"], env["SLURM_JOB_PARTITION"]) == ("4", "train")
