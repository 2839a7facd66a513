"""The supervisor and worker on this machine, with shell commands for ranks."""

import fcntl
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest
from support import HOLD, RUN, events, rank_env, wait_for_ranks, wait_until

TWO = "[resources]\nranks_per_node = 2"
# A child that ignores signals and has left the rank's session.
STRAY = "(trap '' TERM INT HUP; setsid sleep 1000 &); "


def test_each_rank_has_its_environment_and_its_log(project):
    config = project.command(["env"], TWO + '\n[env]\nOUT = "{run_dir}/x y"')
    folder = project.submit(config, "--local", env={"RANK": "7", "SLURM_JOB_ID": "3", "SLURM_STEP_ID": "0"})
    for rank in range(2):
        expected = {
            "RANK": str(rank),
            "LOCAL_RANK": str(rank),
            "WORLD_SIZE": "2",
            "LOCAL_WORLD_SIZE": "2",
            "GROUP_RANK": "0",
            "MASTER_ADDR": "127.0.0.1",
            "TORCHELASTIC_RESTART_COUNT": "0",
            "RUN_DIR": str(folder),
            "RUN_CONFIG": str(folder / "config.toml"),
            "RUN_ATTEMPT": "0",
            "OUT": f"{folder}/x y",
        }
        assert rank_env(folder, rank).items() >= expected.items()
    assert rank_env(folder, 0)["MASTER_PORT"] == rank_env(folder, 1)["MASTER_PORT"]


def test_ranks_share_a_local_folder_that_goes_away(project):
    command = "touch {local_dir}/$RANK; until [ -e {local_dir}/$((1 - RANK)) ]; do sleep 0.01; done; pwd"
    result = project.run("submit", project.command(command, TWO), "--local")
    assert f"{project.dir}\n" in result.stderr
    assert list(project.tmp.iterdir()) == []


def test_a_failed_rank_ends_the_others_and_is_named(project):
    fail = 'until [ -e "$RUN_DIR/up-0" ]; do sleep 0.01; done; echo "out of cheese"; exit 3'
    config = project.command(f'{STRAY}if [ "$RANK" = 1 ]; then {fail}; fi; {HOLD}', TWO)
    result = project.run("submit", config, "--local", status=1)
    assert "exited with status 3\n  | out of cheese" in result.stderr
    (fault,) = events(Path(result.stdout.strip()), "fault")
    assert (fault["cause"], fault["rank"]) == ("exit", 1)
    assert project.processes() == []


def test_a_program_that_cannot_start_fails_the_run(project):
    result = project.run("submit", project.command(["no-such-program"]), "--local", status=1)
    assert "cannot start no-such-program" in result.stderr


def test_a_run_that_asks_for_gpus_does_not_start_without(project):
    config = project.command(["true"], "[resources]\ngpus_per_node = 4")
    for visible, said in (
        ("", "4 GPUs on each node, but finds 0"),
        ("0,1", "4 GPUs on each node, but finds 2"),
    ):
        assert (
            said
            in project.run(
                "submit", config, "--local", env={"CUDA_VISIBLE_DEVICES": visible}, status=1
            ).stderr
        )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)
def test_ctrl_c_leaves_no_process_behind(project, number):
    process, folder = project.submit_in_background(project.command(STRAY + HOLD, TWO), "--local")
    wait_for_ranks(folder, 2)
    os.killpg(process.pid, number)
    assert "run resume" in project.finish(process, 130).stderr
    assert project.processes() == []
    assert events(folder, "ended")[0]["outcome"] == "interrupted"


@pytest.mark.parametrize("presses", [1, 2])
def test_a_rank_that_ignores_term_is_killed(project, presses):
    process, folder = project.submit_in_background(
        project.command("trap '' TERM; " + HOLD),
        f"recovery.stop_timeout={'1h' if presses == 2 else '1s'}",
        "--local",
    )
    wait_for_ranks(folder, 1)
    for _ in range(presses):
        os.killpg(process.pid, signal.SIGINT)
        wait_until(lambda: events(folder, "fault"), "the worker has the signal")
    project.finish(process, 130)
    assert project.processes() == []


@pytest.mark.parametrize("generation", [1, 2, 3], ids=["worker", "supervisor", "submit"])
def test_kill_9_of_any_ancestor_leaves_no_process_behind(project, generation):
    process, folder = project.submit_in_background(project.command(STRAY + HOLD), "--local")
    (pid,) = wait_for_ranks(folder, 1)
    for _ in range(generation):
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    os.kill(pid, signal.SIGKILL)
    assert project.finish(process, None).returncode != 0
    project.wait_for_no_processes()
    (folder / "go").touch()
    project.run("resume", folder, "--local")


@pytest.mark.release
def test_64_submits_at_once_get_64_folders(project):
    config = project.command("echo $MASTER_PORT")
    with (project.tmp / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        processes = [
            project.start("flock", "-s", gate.name, RUN, "submit", config, "--local") for _ in range(64)
        ]
    folders = {Path(project.finish(process).stdout.strip()).name for process in processes}
    assert folders == {f"run_{number}" for number in range(1, 65)}


def test_runs_at_the_same_time_get_different_master_ports(project):
    runs = [project.submit_in_background(project.command("env; " + HOLD), "--local") for _ in range(2)]
    for _, folder in runs:
        wait_for_ranks(folder, 1)
    assert len({rank_env(folder, 0)["MASTER_PORT"] for _, folder in runs}) == 2


def test_a_given_master_port_is_used_even_if_taken(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = project.run("submit", project.command(["env"]), "--local", env={"MASTER_PORT": port})
    assert rank_env(Path(result.stdout.strip()), 0)["MASTER_PORT"] == port
    assert f"master port {port} is taken" in result.stderr


def test_of_many_resumes_one_wins(project):
    process, folder = project.submit_in_background(project.command(HOLD), "--local")
    wait_for_ranks(folder, 1)
    assert "is running it" in project.run("resume", folder, "--local", "--force", status=1).stderr
    os.killpg(process.pid, signal.SIGINT)
    project.finish(process, 130)

    resumes = [project.start(RUN, "resume", "job", "--local") for _ in range(8)]
    wait_until(lambda: sum(resume.poll() == 1 for resume in resumes) == 7, "seven have been refused")
    (folder / "go").touch()
    assert sorted(project.finish(resume, None).returncode for resume in resumes) == [0] + [1] * 7
    assert len(events(folder, "started")) == 2


def test_a_moved_run_resumes_with_changed_settings_and_keeps_the_old(project):
    first = project.submit(
        project.command("echo {params.x} $RUN_ATTEMPT $RUN_DIR", "params.x = 1"), "--local"
    )
    original = (first / "config.toml").read_text()
    folder = Path(shutil.move(first, project.dir / "moved"))
    project.run("resume", folder, "params.x=2", "--local")
    assert (folder / "logs/rank-0.log").read_text() == f"1 0 {first}\n2 1 {folder}\n"
    assert (folder / "config.before-1.toml").read_text() == original
    assert str(first) not in (folder / "job.sbatch").read_text()


def test_another_users_run_is_not_resumed(project, as_root):
    folder = project.submit(project.command(["true"]), "--local")
    os.chown(folder, 12345, -1)
    assert "belongs to another user" in project.run("resume", folder, "--local", status=2).stderr


def test_amds_devices_are_counted_and_not_passed_off_as_cudas(project):
    config = project.command(["env"], "resources.gpus_per_node = 1")
    env = rank_env(project.submit(config, "--local", env={"ROCR_VISIBLE_DEVICES": "1"}), 0)
    assert (env["RUN_DEVICE"], env.get("CUDA_VISIBLE_DEVICES")) == ("0", None)


def test_ranks_share_gpus_only_on_request(project):
    config = project.command(["env"], "resources = {gpus_per_node = 4, ranks_per_node = 8}")
    gpus = {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}
    assert (
        "8 ranks on a node cannot each have one of its 4 GPUs"
        in project.run("submit", config, "--local", env=gpus, status=2).stderr
    )
    folder = project.submit(config, "launch.share_gpus=true", "--local", env=gpus)
    assert "".join(rank_env(folder, rank)["RUN_DEVICE"] for rank in range(8)) == "01230123"
