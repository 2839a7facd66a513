"""What large clusters do that the lab does not by default: busy controllers, hidden nodes and the like."""

import re
from pathlib import Path

import pytest
import tomllib
from support import REPO, RUN, TOY, events, order, rank_env, run_id, wait_for_steps, wait_until

TWO_NODES = "resources.nodes = 2"
NO_LIBRARY = {"RUN_LIBSLURM": "none"}


def start(lab, *settings, env=None):
    folder = lab.submit(lab.toy(more=TWO_NODES), *settings, env=env)
    wait_for_steps(folder, attempt=0, count=15)
    return folder


def lives(folder):
    return [event["life"] for event in events(folder, "started")]


def test_a_slow_controller_still_tells_the_time_limit_and_holds_up_no_restart(lab):
    slow = lab.wrap("squeue", '[ -z "$SLURM_JOB_ID" ] || sleep 10; exec $REAL "$@"')
    folder = start(lab, "resources.time=10m", env=slow | NO_LIBRARY)
    order(folder, 1, "1 / 0")
    wait_for_steps(folder, attempt=1)
    wait_until(lambda: events(folder, "time_limit"), "the supervisor knows the limit")
    assert lab.complete(folder)["attempts"] == 2


def test_requeueing_is_allowed_as_soon_as_the_controller_takes_it(lab):
    fails_once = f'case "$*" in *Requeue=1*) mkdir {lab.dir}/tried && exit 1;; esac; exec $REAL "$@"'
    folder = start(lab, env=lab.wrap("scontrol", fails_once))
    job = lab.job_of(folder)
    wait_until(lambda: "Requeue=1" in lab.call("scontrol", "show", "job", job).stdout, "it is allowed")
    assert (lab.dir / "tried").exists()
    lab.complete(folder)


def test_slurm_clusters_has_no_effect_in_a_job(lab):
    folder = start(lab, 'setup.job=["export SLURM_CLUSTERS=a,b"]')
    lab.call("scancel", "--signal=USR1", lab.job_of(folder))
    wait_for_steps(folder, attempt=1)
    assert lab.run("status", folder, env={"SLURM_CLUSTERS": "a,b"}).stderr == ""
    assert lab.complete(folder)["lost_steps"] == 0
    assert lives(folder) == [0, 1]


def test_a_point_of_a_sweep_asks_only_for_its_own_job(lab):
    """Asked for 12_3, the controller sends the records of all the array's tasks."""
    asked = lab.dir / "asked"
    env = lab.wrap("squeue", f'[ -z "$SLURM_JOB_ID" ] || echo "$SLURM_JOB_ID $*" >>{asked}; exec $REAL "$@"')
    command = [*TOY, "client", "--steps=20"]
    config = lab.command(command, "sweep.'params.seed' = [1, 2, 3]\nresources.time = '10m'")
    folders = lab.run("submit", config, "--wait", env=env).stdout.split()
    calls = [line.split() for line in asked.read_text().splitlines()]
    assert len(calls) >= 3 and all(words[words.index("-j") + 1] == words[0] for words in calls)
    assert all(events(Path(folder), "time_limit") for folder in folders)


@pytest.mark.parametrize(("nodes", "is_excluded"), [(2, True), (4, False)])
def test_a_bad_node_is_excluded_where_sinfo_is_forbidden(lab, nodes, is_excluded):
    """The lab's user is root, from whom PrivateData=nodes hides nothing."""
    env = lab.wrap("sinfo", "echo 'slurm_load_node: Access/permission denied' >&2; exit 1")
    fails = '[ "$(hostname)-$((RUN_ATTEMPT < 2))" != gpu02-1 ] || exit 7'
    config = lab.command(f"{fails}; exec {' '.join(TOY)} client --steps=20", f"resources.nodes = {nodes}")
    assert "hides its nodes" in lab.run("doctor", config, env=env).stdout
    folder = lab.submit(config, "recovery.restart=true", "--wait", env=env)
    assert lives(folder) == [0, 0, int(is_excluded)]
    job = lab.call("scontrol", "show", "job", lab.job_of(folder)).stdout
    assert ("ExcNodeList=gpu02" in job) == is_excluded


def test_each_rank_of_a_shared_task_has_the_variables_that_jax_reads(lab):
    config = lab.command("env", "resources = {nodes = 2, ranks_per_node = 2}\nlaunch.tasks = 'per-node'")
    folder = lab.submit(config, "--wait")
    names = ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID")
    seen = ["".join(rank_env(folder, rank)[name] for name in names) for rank in range(4)]
    assert seen == ["040", "141", "240", "341"]


def test_srun_is_told_not_to_let_an_oom_kill_end_the_job_step(lab):
    """Slurm 24.11 and later read this variable in srun/opt.c, and it beats the cluster's OOMKillStep."""
    env = lab.wrap("srun", f'echo $SLURM_OOM_KILL_STEP >{lab.dir}/seen; exec $REAL "$@"')
    lab.submit(lab.command("true"), 'setup.job=["export SLURM_OOM_KILL_STEP=1"]', "--wait", env=env)
    assert (lab.dir / "seen").read_text() == "0\n"


@pytest.mark.parametrize(("version", "asks_for_none"), [("24.11.5", True), ("22.05.8", False)])
def test_helper_steps_take_no_share_of_a_slingshot_card(lab, version, asks_for_none):
    """switch/hpe_slingshot/config.c knows no_vni from 23.02 on, and refuses a word that it does not know."""
    script = (
        f'[ "$1" != --version ] || exec echo slurm {version}; echo "$*" >>{lab.dir}/steps; exec $REAL "$@"'
    )
    folder = start(lab, "resources.spare_nodes=1", env=lab.wrap("srun", script))
    wait_until(lambda: "run-deputy" in lab.call("squeue", "-s", "-o", "%j").stdout, "the backups run")
    lab.complete(folder)
    steps = {"--deputy" in line: "--network=no_vni" in line for line in (lab.dir / "steps").open()}
    assert steps == {True: asks_for_none, False: False}


def test_the_docs_pyxis_example_follows_pyxis_rules(lab):
    """By pyxis_slurmstepd.c and args.c, an image or a mount is a path only if it starts with . or /."""
    blocks = re.findall(r"```toml\n(.*?)```", (REPO / "docs/your-program.md").read_text(), re.DOTALL)
    example = next(block for block in blocks if "--container-image" in block)
    assert list(tomllib.loads(example)) == ["slurm"]
    without_pyxis = """exec bash -c 'exec $0 "${@/--container-*/--quiet}"' $REAL "$@" """
    env = lab.wrap("srun", f'echo "$*" >{lab.dir}/words; {without_pyxis}')
    folder = lab.submit(lab.command("true", example), "--wait", env=env)
    options = dict(word.split("=", 1) for word in (lab.dir / "words").read_text().split() if "=" in word)
    mounts = dict(mount.split(":") for mount in options["--container-mounts"].split(","))
    assert all(path[0] in "./" for path in [options["--container-image"], *mounts, *mounts.values()])
    assert mounts[str(folder)] == str(folder)
    assert run_id(folder) in options["--container-name"]  # a name in use would bring another run's image


NCCL_TIME_OUT = r"""
def read_next_batch():
    (home / "stuck").touch()
    time.sleep(1000)

if attempt == 0 and rank == 1:
    read_next_batch()
while attempt == 0:
    if (home / "stuck").exists():
        print("terminate called after throwing an instance of 'c10::DistBackendError'")
        print("  what():  [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)")
        print('  File "/lib/python3.12/threading.py", line 355 in wait\n' * 170)
        os.abort()
"""


def test_nccls_abort_leads_to_the_stuck_rank_however_much_follows_its_message(lab):
    folder = lab.submit(lab.python(NCCL_TIME_OUT, TWO_NODES), "--wait")
    why = lab.why(folder)
    assert (why["cause"], why["rank"]) == ("hang", 1)
    assert "a collective timed out" in why["detail"] and "read_next_batch" in why["log_tail"]


def test_gpus_without_cpus_get_a_warning_with_the_number_that_init_writes(lab):
    config = lab.command("true", "resources.gpus_per_node = 2")
    share = tomllib.loads(lab.run("init", "-").stdout)["resources"]["cpus_per_rank"]
    advice = f"set resources.cpus_per_rank = {share}"
    assert share == 2
    assert advice in lab.run("submit", config).stderr and advice in lab.run("doctor", config).stdout
    assert "cpus_per_rank" not in lab.run("submit", config, "resources.cpus_per_rank=1").stderr


def lose_node(lab, node):
    lab.operate("cut", node)
    lab.operate("crash", node)


def test_wait_a_sweep_and_a_later_run_follow_a_point_to_its_new_job(own_lab):
    lab = own_lab
    config = lab.toy(more=f"{TWO_NODES}\nsweep.'params.seed' = [1]\nrecovery.heartbeat_timeout = '4s'")
    folder = Path(lab.run("submit", config).stdout.strip())
    wait_for_steps(folder, attempt=0, count=15)
    later = lab.submit(lab.write("run.command = 'true'", "later.toml"), "--after", folder.parent)
    waiting = lab.start(RUN, "wait", folder.parent)
    lose_node(lab, "gpu02")
    wait_for_steps(folder, attempt=1)
    lab.call("scontrol", "update", "NodeName=gpu02", "State=DOWN", "Reason=crashed")
    wait_until(lambda: len(events(later, "submitted")) == 2, "the later run waits for the new job")
    assert waiting.poll() is None and not events(later, "started")
    (folder / "finish").touch()
    lab.finish(waiting)
    lab.run("wait", later)


def lose_node_with_sbatch(lab, node, script):
    """Starts a run, and loses a node of it. The script stands in for the sbatch of the follow-up job."""
    env = lab.wrap(
        "sbatch", f'case "$*" in *--dependency=after:*) cd {lab.dir}; {script};; esac; exec $REAL "$@"'
    )
    folder = start(lab, "recovery.heartbeat_timeout=4s", env=env)
    lose_node(lab, node)
    wait_until((lab.dir / "called").exists, "sbatch is called")
    return folder


def test_the_old_job_goes_on_if_slurm_ends_it_before_it_has_a_follow_up(own_lab):
    folder = lose_node_with_sbatch(own_lab, "gpu01", "touch called; sleep 1000")
    assert own_lab.run("status", folder).stderr == ""
    own_lab.call("scontrol", "update", "NodeName=gpu01", "State=DOWN", "Reason=crashed")
    wait_for_steps(folder, attempt=1)
    own_lab.complete(folder)
    assert lives(folder) == [0, 1]


def test_a_follow_up_job_that_seemed_to_fail_does_not_restart_a_stopped_run(own_lab):
    folder = lose_node_with_sbatch(own_lab, "gpu02", "mkdir called && echo 'Socket timed out' >&2 && exit 1")
    wait_for_steps(folder, attempt=1)
    own_lab.run("stop", folder)
    own_lab.call("sbatch", "--wait", "--exclude=gpu02", folder / "job.sbatch", status=130)
    assert (own_lab.status(folder)["state"], own_lab.status(folder)["attempts"]) == ("stopped", 2)


def test_a_stop_while_the_follow_up_job_is_submitted_holds_for_that_job(own_lab):
    folder = lose_node_with_sbatch(own_lab, "gpu02", "touch called; until [ -e go ]; do sleep 0.05; done")
    stop = own_lab.start(RUN, "stop", folder, env=own_lab.wrap("scancel", "exit 0") | NO_LIBRARY)
    wait_until(lambda: events(folder, "requested"), "the request is made")
    stop.kill()
    (own_lab.dir / "go").touch()
    wait_until(lambda: len(events(folder, "submitted")) == 2, "there is a new job")
    own_lab.run("wait", folder, status=1)
    assert (own_lab.status(folder)["state"], own_lab.status(folder)["attempts"]) == ("stopped", 1)
