"""init, init --from and doctor."""

import shutil
import sys
from pathlib import Path

import pytest
import tomllib
from support import RUN, TOY, check_result, order, rank_log, wait_for_steps

SCRIPT = """#!/bin/bash
#SBATCH --job-name=old
#SBATCH -N 2 --ntasks-per-node=1
#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=4
#SBATCH --time=30
#SBATCH --output=logs/%j.out
#SBATCH --signal=B:USR1@60
set -euo pipefail
cd code
source settings.sh
export NCCL_DEBUG=WARN
PAUSE=0.02
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun torchrun --nnodes 2 --nproc_per_node=2 \\
  --rdzv_backend c10d --rdzv_endpoint "$head:29500" \\
  toy.py "$KIND" --pause $PAUSE 2>&1 | tee train.log
rsync -a out/ archive/
"""


def findings(project, *args, status=1, **options):
    return {row["check"]: row for row in project.rows("doctor", *args, status=status, **options)}


def test_init_fits_the_cluster_and_its_config_runs(lab):
    lab.write("print('trained')", "main.py")
    rows = [f"'|||{lab.cluster['LAB']}|vision|{account}|||normal'" for account in ("speech", "vision")]
    env = lab.wrap("sacctmgr", f"printf '%s\\n' {' '.join(rows)}")
    assert lab.run("init", env=env).stdout == f"{lab.dir}/config.toml\n"
    text = (lab.dir / "config.toml").read_text()
    config = tomllib.loads(text)
    assert config["run"]["framework"] == "auto"
    assert config["slurm"] == {"partition": "train", "account": "vision"}
    assert config["resources"] == {
        "nodes": 1,
        "gpus_per_node": 1,
        "cpus_per_rank": 2,
        "memory_per_gpu": "3800M",
        "time": "4h",
    }
    assert "urgent: 4 nodes with 8 CPUs, 15G, 4 GPUs; up to 1h" in text and len(text.splitlines()) < 38
    assert findings(lab, status=0)["sbatch"]["status"] == "ok"
    assert rank_log(lab.submit("config.toml", "--wait")) == "trained\n"
    assert "exists already" in lab.run("init", status=2).stderr
    assert (lab.dir / "config.toml").read_text() == text


def test_init_without_slurm_says_so_and_never_overwrites_a_script(project):
    assert "no Slurm here" in project.run("init", env={"PATH": "/nowhere"}).stderr
    assert "#SBATCH --time=04:00:00" in project.run("submit", "config.toml", "--dry-run").stdout
    project.write("echo hello\n", "job.sbatch")
    assert "run init --from job.sbatch" in project.run("init", "job.sbatch", "--force", status=2).stderr
    assert "no line that starts a program" in project.run("init", "--from", "job.sbatch", status=2).stderr
    assert not (project.dir / "job.toml").exists()
    assert "run init --from" in project.run("submit", project.write(SCRIPT, "job.sbatch"), status=2).stderr


def test_a_script_that_looks_for_its_checkpoint_does_so_at_each_restart(project):
    project.write(
        "import sys; open('last.pt', 'w'); assert sys.argv[1:] == ['--resume', 'last.pt']", "train.py"
    )
    script = (
        '#SBATCH --requeue\nFILE=last.pt\nMORE=\n[ -f $FILE ] && MORE="--resume $FILE"\npython train.py $MORE'
    )
    assert (
        "set recovery.restart = true" in project.run("init", "--from", project.write(script, "job.sh")).stderr
    )
    assert project.status(project.submit("job.toml", "recovery.restart=true", "--local"))["attempts"] == 2


def test_doctor_warns_of_a_pattern_that_the_program_is_not_told_of(project):
    glob = "recovery.checkpoint_glob={run_dir}/*.pt"
    for output, status in (("out", "warning"), ("{run_dir}", "ok")):
        assert (
            findings(project, project.command(["ls", output]), glob, status=None)["recovery"]["status"]
            == status
        )


def test_a_script_becomes_a_job_that_runs_and_resumes(lab):
    (lab.dir / "code").mkdir()
    shutil.copy(TOY[-1], lab.dir / "code")
    lab.write("KIND=client; export KIND", "code/settings.sh")
    result = lab.run("init", "--from", lab.write(SCRIPT, "job.sbatch"))
    assert result.stderr.split("warning: not converted:\n")[1].startswith(
        "  line 18: rsync -a out/ archive/ ("
    )
    config = tomllib.loads((lab.dir / "job.toml").read_text())
    assert config["resources"] == {"nodes": 2, "gpus_per_node": 2, "cpus_per_rank": 2, "time": "30m"}
    lab.run("doctor", "job.toml")
    folder = lab.submit("job.toml", "checkpoint.every=5")
    wait_for_steps(folder, attempt=0, count=7)
    order(folder, 3, "1 / 0")
    wait_for_steps(folder, attempt=1)
    (folder / "finish").touch()
    lab.run("wait", "old")
    check_result(folder)
    assert "starts after step 0" not in rank_log(folder, 3).splitlines()[-1]


def test_a_scripts_array_becomes_a_sweep(project):
    script = "#SBATCH --array=1-5:2%2\nRATES=(a b c d e f)\npython -c 'import sys'\n"
    script += "python train.py ${RATES[$SLURM_ARRAY_TASK_ID]}\n"
    project.write("import os, sys; print(sys.argv[1], os.environ['SLURM_ARRAY_TASK_ID'])", "train.py")
    project.run("init", "--from", project.write(script, "job.sh"))
    folders = project.run("submit", "job.toml", "--local").stdout.split()
    assert [rank_log(Path(folder)) for folder in folders] == ["b 1\n", "d 3\n", "f 5\n"]


@pytest.mark.parametrize(
    ("setting", "check", "remedy"),
    [
        ("slurm.partition=gpu", "partition", "one of train, urgent"),
        ("resources.time=3d", "time", 'resources.time = "2d"'),
        ("resources.nodes=5", "nodes", "resources.nodes"),
        ("resources.gpus_per_node=8", "GPUs", "lower resources.gpus_per_node"),
        ("resources.cpus_per_rank=9", "CPUs", "lower resources.cpus_per_rank"),
        ("resources.memory=64G", "memory", "less memory"),
        ("slurm.constraint=h100", "sbatch", "change [resources] or [slurm]"),
        ("run.root=/proc/runs", "run root", "set run.root"),
        ('run.command=["pyton"]', "command", "setup.job"),
        ("run.command=python -u missing.py", "command", "change run.command"),
        ('run.require_env=["HF_TOKEN"]', "inputs", "export HF_TOKEN"),
        ("resources.node=2", "config", "did you mean resources.nodes"),
        ('sweep.resources.time=["1h", "3d"]', "time", "resources.time"),
    ],
)
def test_doctor_names_the_problem_and_its_remedy(lab, setting, check, remedy):
    before = lab.command(["true"]), lab.files()
    found = findings(lab, "job.toml", setting)
    assert found[check]["status"] == "problem" and remedy in found[check]["remedy"]
    assert {name for name, row in found.items() if row["status"] == "problem"} <= {check, "sbatch"}
    assert before == ("job.toml", lab.files()) and lab.call("squeue", "-h").stdout == ""


def test_doctor_tells_of_slurm_and_libslurm(lab):
    assert findings(lab, status=0)["libslurm"]["detail"].startswith("libslurm.so.")
    assert findings(lab, status=0, env={"RUN_LIBSLURM": "none"})["libslurm"]["status"] == "warning"
    env = lab.wrap("sinfo", "echo Unable to contact slurm controller >&2; exit 1")
    assert "Unable to contact" in findings(lab, env=env)["Slurm"]["detail"]


@pytest.mark.parametrize(
    ("command", "how"),
    [
        pytest.param(
            [sys.executable, "-u", "-m", "own"], "4 ranks agree, with PyTorch", marks=pytest.mark.release
        ),
        (f"PYTHONPATH=no-torch {sys.executable} -m own --lr $LR", "4 ranks agree, with plain TCP"),
        pytest.param(None, "4 ranks agree, with LibTorch on cpu, backend gloo", marks=pytest.mark.train),
    ],
)
def test_doctor_live_does_an_all_reduce_on_the_nodes(lab, command, how):
    (lab.dir / "no-torch").mkdir()
    lab.write("import sys; sys.modules['torch'] = None", "no-torch/sitecustomize.py")
    config = lab.command(command) if command else lab.gpt()
    live = findings(lab, config, "resources.nodes=2", "resources.ranks_per_node=2", "--live", status=0)[
        "live"
    ]
    assert live["detail"].startswith(f"on 2 nodes, {how}")
    assert not (lab.dir / "runs").exists()


def test_doctor_live_finds_a_broken_set_up_and_a_root_that_is_not_shared(lab):
    live = findings(lab, lab.command(["true"], 'setup.node = ["false"]'), "--live")["live"]
    assert "setup.node line 1 failed" in live["detail"] and "run why doctor/run_1" in live["remedy"]
    (lab.dir / "own").mkdir()
    private = f"mount -t tmpfs none own && exec {RUN} doctor job.toml run.root=own --live"
    assert "nodes probably do not see" in lab.call("unshare", "--mount", "sh", "-c", private, status=1).stdout
