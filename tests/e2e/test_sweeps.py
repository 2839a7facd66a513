"""Sweeps as job arrays, and runs that come after others."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support import HOLD, RUN, TOY, check_result, events, wait_for_ranks, wait_for_steps, wait_until

# Its loss is params.x; the point that params.bad names fails until the project has a file `mended`.
POINT = """
x = float(sys.argv[1])
assert x != float(sys.argv[2]) or os.path.exists("mended"), "this point is broken"
run_client.log(1, loss=x, val_accuracy=x / 100)
"""


def scores(project, sweep, more=""):
    project.python(POINT)
    command = [*TOY[:2], "train.py", "{params.x}", "{params.bad}"]
    return project.command(command, f"params.bad = -1\nrecovery.max_restarts = 0\n{more}\n[sweep]\n{sweep}")


def submit(project, *args, **options):
    points = project.rows("submit", *args, **options)
    return [Path(point["run_dir"]) for point in points], [point["job_id"] for point in points]


def states(project, sweep="job"):
    points = sorted(project.status(sweep)["points"], key=lambda point: int(point["name"].split("_")[-1]))
    return [point["state"] for point in points]


def configure(lab, line):
    with open(f"/tmp/slurm-lab-{lab.cluster['LAB']}/slurm.conf", "a") as file:
        print(line, file=file)
    lab.operate("halt")
    lab.operate("revive")
    wait_until(lambda: lab.call("sinfo", status=None).returncode == 0, "the controller is back")


def test_twelve_points_with_a_failing_and_a_preempted_one(lab):
    lab.call("scontrol", "update", "PartitionName=train", "GraceTime=20")
    script = (
        "[[ {params.a}{params.b} != 21 || -e mended ]] || exit 3\n"
        "[[ {params.a}{params.b} == 11 ]] || steps=--steps=5\n"
        f"exec {' '.join(TOY)} client $steps"
    )
    sweep = "checkpoint.every = 10\nslurm.max_parallel = 4\n"
    sweep += '[sweep]\n"params.a" = [0, 1, 2]\nparams.b = [0, 1, 2, 3]'
    folders, jobs = submit(lab, lab.command(script, sweep))
    array = jobs[0].split("_")[0]
    assert jobs == [f"{array}_{number}" for number in range(12)]
    assert folders == [lab.dir / f"runs/job/sweep_1/run_{number}" for number in range(12)]
    expected = ["completed"] * 12
    expected[5], expected[9] = "running", "failed"
    wait_until(lambda: states(lab) == expected, "only the long point is left")

    wait_for_steps(folders[5], attempt=0)
    lab.preempt()
    wait_for_steps(folders[5], attempt=1)
    (folders[5] / "finish").touch()
    assert "11 completed, 1 failed" in lab.run("wait", "job", status=1).stderr
    assert lab.why(folders[5], "cause") == ("preempted",)
    assert (lab.status(folders[5])["lost_steps"], lab.status(jobs[5])["run_dir"]) == (0, str(folders[5]))
    assert "run_9 (failed): rank 0" in lab.run("why", array).stdout

    (lab.dir / "mended").touch()
    assert lab.run("resume", "job/sweep_1", "--failed", "--wait").stdout == f"{folders[9]}\n"
    assert states(lab) == ["completed"] * 12
    assert [lab.status(folder)["attempts"] for folder in folders] == [1] * 5 + [2, 1, 1, 1, 2, 1, 1]
    for folder in folders:
        check_result(folder)
    assert "nothing to resume in job/sweep_1" in lab.run("resume", "--failed").stderr


def test_a_point_is_stopped_alone_whether_it_waits_or_runs(lab):
    """Slurm 22.05 answers `scancel --state=PENDING` for one task by cancelling all that wait."""
    folders, jobs = submit(lab, lab.toy(more='slurm.max_parallel = 1\nsweep."params.x" = [0, 1, 2, 3]'))
    wait_for_steps(folders[0], attempt=0)
    assert "slurm.max_parallel" in lab.status(folders[3])["explanation"]
    lab.run("stop", jobs[2])
    assert states(lab) == ["running", "pending", "stopped", "pending"]
    lab.run("stop", "job/sweep_1/run_0")
    wait_for_steps(folders[1], attempt=0)
    lab.run("stop", "job/sweep_1")
    assert states(lab) == ["stopped"] * 4
    assert [lab.status(folder)["attempts"] for folder in folders] == [1, 1, 0, 0]
    assert lab.status(folders[1])["checkpoint_step"] == lab.status(folders[1])["step"]

    assert len(lab.rows("resume", "job")) == 4
    wait_for_steps(folders[0], attempt=1)
    lab.run("cancel", "job")
    assert states(lab) == ["cancelled"] * 4


def test_the_task_that_has_the_arrays_own_id_is_requeued_alone(lab):
    folders, jobs = submit(lab, lab.toy(more='sweep."params.x" = [0, 1]'))
    for folder in folders:
        wait_for_steps(folder, attempt=0)
    assert lab.job_field(jobs[1], "%A") == jobs[1].split("_")[0]
    lab.call("scancel", "-s", "USR1", jobs[1])
    wait_for_steps(folders[1], attempt=1)
    lab.run("cancel", folders[1])
    assert (states(lab), lab.status(folders[0])["attempts"]) == (["running", "cancelled"], 1)


@pytest.mark.parametrize(("size", "arrays"), [(3, 3), (0, 7)])
def test_a_sweep_past_max_array_size_keeps_to_max_parallel(own_lab, size, arrays):
    lab = own_lab
    configure(lab, f"MaxArraySize={size}")
    command = "echo {params.x}; echo 1 >>trace; sleep 0.5; echo -1 >>trace"
    config = lab.command(command, f'slurm.max_parallel = 2\nsweep."params.x" = {list(range(7))}')
    folders, jobs = submit(lab, config, "--wait")
    assert len({job.split("_")[0] for job in jobs}) == arrays
    for number, folder in enumerate(folders):
        assert (folder / "logs/rank-0.log").read_text() == f"{number}\n"
        assert f"run_{number} begins in job {jobs[number]}" in (folder / "logs/job.log").read_text()
    trace = [int(line) for line in (lab.dir / "trace").read_text().split()]
    assert max(sum(trace[:end]) for end in range(len(trace))) <= 2


def test_points_that_ask_for_different_things_get_them(lab):
    config = lab.command("echo $WORLD_SIZE", 'sweep."resources.nodes" = [1, 2]\nsweep."params.x" = [0, 1]')
    folders, jobs = submit(lab, config, "--wait")
    assert [(folder / "logs/rank-0.log").read_text() for folder in folders] == ["1\n", "2\n", "1\n", "2\n"]
    assert len({job.split("_")[0] for job in jobs}) == 2


def test_awkward_values_and_names_survive_the_directive_and_the_shell(lab):
    values = ['a"=0"', "a\\=", "$(touch x) 'b' %a"]
    more = f'slurm.sbatch_args = ["--comment={{params.x}}"]\nsweep."params.x" = {json.dumps(values)}'
    folders, jobs = submit(lab, lab.command("printf %s {params.x}", more), 'run.name=a"=0" %j $b', "--wait")
    assert [(folder / "logs/rank-0.log").read_text() for folder in folders] == values
    assert [lab.job_field(job, "%k") for job in jobs] == values
    assert "completed" in (folders[2] / "logs/job.log").read_text()


def test_a_task_may_end_before_sbatch_has_returned_and_with_its_answer_lost(lab):
    wait = "until [ -s runs/job/sweep_1/run_0/logs/rank-0.log ]; do sleep 0.05; done"
    env = lab.wrap("sbatch", f'"$REAL" "$@" >/dev/null; {wait}')
    folders, jobs = submit(lab, lab.command(f"echo up; {HOLD}", 'sweep."params.x" = [0, 1]'), env=env)
    assert jobs == [events(folder, "started")[0]["job_id"] for folder in folders if wait_for_ranks(folder, 1)]


def test_points_whose_submit_was_killed_are_found_in_the_queue(lab):
    env = lab.wrap("sbatch", '"$REAL" --hold "$@"; kill -KILL $PPID')
    lab.run("submit", lab.command(["true"], 'sweep."params.x" = [0, 1]'), env=env, status=-signal.SIGKILL)
    assert states(lab) == ["pending", "pending"]
    assert "still queued" in lab.run("resume", "job/sweep_1/run_1", status=1).stderr


def test_arrays_that_slurm_refuses_are_submitted_by_resume(lab):
    config = lab.command(["true"], 'sweep."resources.nodes" = [1, 2, 3]')
    refuse = 'grep -q nodes=1 "$2" || { echo QOSMaxSubmitJobPerUserLimit >&2; exit 1; }; exec "$REAL" "$@"'
    env = lab.wrap("sbatch", refuse)
    lab.run("submit", config, "resources.nodes=2", "sweep.params.x=[1, 2]", env=env, status=1)
    assert not (lab.dir / "runs").exists()
    assert "refused the other 2 points" in lab.run("submit", config, env=env, status=1).stderr
    assert "QOSMaxSubmit" in lab.status("job/sweep_1/run_2")["reason"]
    lab.run("resume", "--failed", "--wait")
    assert states(lab) == ["completed"] * 3
    assert "the same command" in lab.run("resume", "params.x=2", env=env, status=1).stderr
    assert [row["params"]["params.x"] for row in lab.rows("ls", "job/sweep_1", "--show", "params.x")] == [
        2,
        None,
        None,
    ]


def test_slurms_own_ids_name_only_their_own_points(lab):
    more = 'slurm.sbatch_args = ["--hold"]\nsweep."resources.nodes" = [1, 2]\nsweep."params.x" = [0, 1]'
    folders, jobs = submit(lab, lab.command(["true"], more))
    lab.run("cancel", jobs[1].split("_")[0])
    lab.call("scancel", jobs[2])
    assert states(lab) == ["pending", "cancelled", "cancelled", "cancelled"]
    (folders[0] / "events/launch-1.jsonl").write_text('{"format":99}\n')
    assert "later version" in lab.run("wait", status=2).stderr


def test_a_local_sweep_is_ranked(project):
    config = scores(project, '"params.x" = [3, 1, 2, 4]')
    project.run("submit", config, "params.bad=4", "--local", status=1)

    def order(*args):
        return [row["params"]["params.x"] for row in project.rows("ls", "job/sweep_1", *args)]

    assert order() == [1, 2, 3, 4]
    assert order("--by", "val_accuracy") == order("--max") == [3, 2, 1, 4]
    assert order("--state", "failed") == [4]
    table = project.run("ls").stdout.splitlines()
    assert len(table) == 2 and "job/sweep_1" in table[1] and "3 completed, 1 failed" in table[1]
    assert project.run("status").stdout.splitlines()[2].split()[:2] == ["run_1", "completed"]
    assert "run_3| AssertionError: this point is broken" in project.run("logs").stdout
    (project.dir / "mended").touch()
    project.run("resume", "--failed", "--local")
    assert states(project) == ["completed"] * 4

    project.run("submit", config, "sweep.metric=val_accuracy", "--local")
    assert [point["params"]["params.x"] for point in project.status("job")["points"]] == [4, 3, 2, 1]
    assert project.submit(config, "params.x=7", "--local").name == "run_1"
    assert project.status("job")["metrics"]["loss"] == 7


def test_a_local_sweep_can_skip_a_point_and_be_interrupted(project):
    process, first = project.submit_in_background(
        project.command(HOLD, 'sweep."params.x" = [0, 1, 2, 3]'), "--local"
    )
    wait_for_ranks(first, 1)
    project.run("stop", "job/sweep_1/run_1")
    assert states(project) == ["running", "stopped", "pending", "pending"]
    (first.with_name("run_1") / "go").touch()
    project.run("resume", "--local")
    (first / "go").touch()
    wait_for_ranks(first.with_name("run_2"), 1)
    assert project.status("job/sweep_1/run_1")["attempts"] == 1
    process.send_signal(signal.SIGINT)
    project.finish(process, 130)
    assert states(project) == ["completed", "completed", "stopped", "stopped"]


def test_a_resume_that_breaks_off_leaves_every_point_as_it_was(project):
    folders, _ = submit(project, project.command(["true"], 'sweep."params.x" = [0, 1]'), "--local")
    shutil.rmtree(folders[1] / "bin")
    (folders[1] / "bin").touch()
    project.run("resume", "params.y=1", "--local", status=1)
    assert states(project) == ["completed"] * 2
    assert "y = 1" not in (folders[0] / "config.toml").read_text()


def test_points_share_the_code_of_one_moment_but_not_their_output(project):
    project.write("before", "out.txt")
    project.write("", "model.py")
    config = project.command("echo {params.x} >out.txt", 'sweep."params.x" = [0, 1]')
    folders, _ = submit(project, config, "run.snapshot=true", "--local")
    assert [(folder / "code/out.txt").read_text() for folder in folders] == ["0\n", "1\n"]
    assert (folders[0] / "code/model.py").samefile(folders[1] / "code/model.py")
    assert not (folders[0] / "code/model.py").samefile(project.dir / "model.py")


def test_a_dry_run_shows_the_array_and_a_wrong_point_creates_nothing(project):
    config = project.command(["true"], 'slurm.max_parallel = 2\nsweep."resources.time" = ["1h", "1h", "2h"]')
    before = project.files()
    script = project.run("submit", config, "--dry-run").stdout
    assert "#SBATCH --array=0-1%2\n" in script and "#SBATCH --array=2%2\n" in script
    one = project.run("submit", config, "--dry-run", 'sweep.resources.time=["1h", "1h"]').stdout
    subprocess.run(["shellcheck", "-"], input=one, text=True, check=True)
    assert (
        "ambiguous"
        in project.run("submit", config, 'sweep.resources.time=["1h", 30]', "--local", status=2).stderr
    )
    assert "run submit" in project.run("worker", config, status=2).stderr
    assert project.files() == before


@pytest.mark.parametrize("requeue", ["--requeue", "--no-requeue"])
def test_after_waits_across_requeues_and_follow_up_jobs(lab, requeue):
    first = lab.submit(lab.toy(more=f'slurm.sbatch_args = ["{requeue}"]'))
    wait_for_steps(first, attempt=0)
    config = lab.command(["true"], f'setup.job = ["test -e {first}/result.json"]')
    second = lab.submit(config, "run.name=second", "--after", first)
    lab.call("scancel", "-s", "USR1", lab.job_of(first))
    wait_for_steps(first, attempt=1)
    wait_until(
        lambda: lab.status(second)["explanation"] == "it waits for job/run_1 to complete", "it waits on"
    )
    (first / "finish").touch()
    lab.run("wait", second)
    assert lab.status(second)["attempts"] == 1


def test_a_run_after_one_that_fails_is_never_started(lab):
    first = lab.submit(lab.command(f"{HOLD}; exit 1"))
    config = lab.command("touch ran")
    second = lab.submit(config, "--after", "job/run_1")
    third = lab.submit(config, "--after", "job/run_2")
    (first / "go").touch()
    assert "job/run_2 is cancelled" in lab.run("wait", third, status=1).stderr
    assert lab.why(second, "state", "cause") == ("cancelled", "dependency")
    assert "job/run_1 is failed" in lab.run("submit", config, "--after", first, status=2).stderr
    assert "job/run_1 is failed" in lab.run("resume", second, status=2).stderr
    assert not (lab.dir / "ran").exists() and not first.with_name("run_4").exists()
    lab.run("resume", second, "--force", "--wait")
    assert (lab.dir / "ran").exists()


def test_after_a_sweep_waits_for_all_its_points(lab):
    folders, _ = submit(lab, lab.command(HOLD, 'sweep."params.x" = [0, 1]'))
    last = lab.submit(lab.command(["true"], f'train.weights = "{folders[0]}/go"'), "--after", "job/sweep_1")
    (folders[1] / "go").touch()
    lab.run("wait", folders[1])
    assert lab.status(last)["state"] == "pending"
    (folders[0] / "go").touch()
    lab.run("wait", last)
    lab.run("submit", "job.toml", "--after", "job/sweep_1", "--wait")


@pytest.mark.train
def test_inputs_may_be_missing_only_while_the_earlier_run_could_write_them(project):
    first = project.submit(project.command(["true"]), "--local")
    later = [project.gpt(), "data.path=missing.txt", "--after", first]
    assert "missing.txt" not in project.run("submit", *later, "--dry-run").stderr
    assert "missing.txt" in project.run("submit", *later, "--local", status=2).stderr
    assert not first.with_name("run_2").exists()


def test_a_local_run_waits_in_the_foreground(project):
    _, first = project.submit_in_background(project.command(HOLD), "--local")
    wait_for_ranks(first, 1)
    second = project.start(RUN, "submit", project.command(["true"]), "--local", "--after", first)
    assert "is running" in second.stderr.readline()
    assert not first.with_name("run_2").exists()
    (first / "go").touch()
    project.finish(second)
