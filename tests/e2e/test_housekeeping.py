"""run diff, run tag, run rm, and the tags and sizes of run ls."""

import json
import os
import signal
import subprocess

import pytest
from support import HOLD, HOSTILE, OWN_FILES, RUN, wait_for_ranks, wait_until
from test_sweeps import submit


def steps_in(folder):
    return sorted(int(path.name.removeprefix("step-")) for path in (folder / "checkpoints").glob("step-*"))


def test_diff_shows_settings_and_code_but_no_secret_and_no_escape(project):
    project.write("rate = 1\nsame = 2\n", "model.py")
    project.write("", "gone.py")
    config = project.command(["true"], "params.lr = 1\nenv.HF_TOKEN = 'first-secret'")
    first = project.submit(config, "run.snapshot=true", "--local")
    project.write(f"rate = '{HOSTILE}'\nsame = 2\n", "model.py")
    (project.dir / "gone.py").rename(project.dir / "new.py")
    second = project.submit(
        config, "run.snapshot=true", "params.lr=2", "env.HF_TOKEN=second-secret", "--local"
    )
    answer = json.loads(project.run("diff", first, second, "--json").stdout)
    assert answer["settings"] == {"env.HF_TOKEN": ["(not shown)"] * 2, "params.lr": [1, 2]}
    assert [tuple(file.values()) for file in answer["files"]] == [
        ("gone.py", "removed"),
        ("model.py", "changed"),
        ("new.py", "added"),
    ]
    text = project.run("diff", first, second).stdout
    assert "-rate = 1\n+rate = 'visible" in text and "\x1b" not in text and "secret" not in text
    assert "rate" not in project.run("diff", first, second, "--brief").stdout
    assert "without two snapshots" in project.run("diff", first, project.submit(config, "--local")).stdout


def test_tags_filter_the_list_and_a_point_has_those_of_its_sweep(project):
    run = project.submit(project.command("head -c 3000000 /dev/urandom >{run_dir}/big"), "--local")
    points, _ = submit(project, project.command(["true"], "sweep.'params.x' = [0, 1]"), "--local")
    assert project.run("tag", run, "paper", "größe 2").stdout == "größe 2\npaper\n"
    project.run("tag", "job/sweep_1", "paper")
    project.run("tag", points[1], "best")

    def tagged(*tags):
        return {row["run_dir"] for row in project.rows("ls", *(f"--tag={tag}" for tag in tags))}

    assert tagged("paper") == {str(folder) for folder in (run, *points)}
    assert tagged("paper", "best") == tagged("best,paper") == {str(points[1])}
    assert project.run("tag", run, "--remove", "paper").stdout == "größe 2\n"
    for bad in ("../x", "a,b", HOSTILE, "", "x" * 101):
        assert "cannot be a tag" in project.run("tag", run, "fine", bad, status=2).stderr
    assert project.status(run)["tags"] == ["größe 2"]
    size = project.rows("ls", run, "--size")[0]["disk_bytes"]
    assert size == int(project.call("du", "-sB1", run).stdout.split()[0])
    assert "SIZE" in project.run("ls", "--size").stdout


def test_rm_frees_what_it_says_and_follows_no_link(project):
    outside = project.tmp / "data"
    outside.mkdir()
    (outside / "precious").write_bytes(b"x" * 5_000_000)
    command = "head -c 3145728 /dev/urandom >{run_dir}/big; "
    command += f"ln -s {outside} {{run_dir}}/data; ln {outside}/precious {{run_dir}}"
    folder, other = (project.submit(project.command(command), "--local") for _ in range(2))
    assert "would free 3M" in project.run("rm", folder, "--dry-run").stderr
    project.run("rm", folder, "no-such-run", status=2)
    assert folder.exists()
    assert "freed 3M" in project.run("rm", folder).stderr
    assert list(folder.parent.glob("[!.]*")) == [other] and (outside / "precious").stat().st_size == 5_000_000


def test_rm_asks_on_a_terminal_and_checks_again_after_the_answer(project, terminal):
    config = project.command(["true"])
    folder = project.submit(config, "--local")
    terminal.type(f"{RUN} rm job/run_1\n")
    terminal.wait_for(r"\[y/N\]")
    terminal.type("\n")
    terminal.wait_for("nothing was removed")
    terminal.type(f"{RUN} rm job/run_1\n")
    terminal.wait_for(r"(?s)nothing was removed.*\[y/N\]")
    project.run("resume", folder, "--local")
    terminal.type("y\n")
    terminal.wait_for("the runs changed")
    terminal.type(f"clear; {RUN} rm job/run_1\ny\n")
    terminal.wait_for("freed")
    assert not folder.exists()


def test_rm_refuses_a_live_run_and_one_that_a_waiting_run_needs(lab):
    done = lab.submit(lab.command(["true"]), "--wait")
    live = lab.submit(lab.command(HOLD))
    wait_for_ranks(live, 1)
    assert "job/run_2 is running" in lab.run("rm", done, live, status=1).stderr
    for needs in (["--after", done, "--after", live], ["--after", live, "--", f"--data={done}/logs"]):
        waiting = lab.submit(lab.command(["true"]), *needs)
        for flags in ([], ["--checkpoints"]):
            assert "is pending, and needs job/run_1" in lab.run("rm", done, *flags, status=1).stderr
        lab.run("cancel", waiting)
    lab.run("rm", done)


def test_rm_keeps_the_newest_valid_checkpoint_and_those_with_a_label(project):
    folder = project.submit(project.toy(more="checkpoint.keep = 9", args=["--steps=50"]), "--local")
    (folder / "checkpoints/step-00000010/.label-best").touch()
    (folder / "checkpoints/step-00000050/rank-0").write_text("damaged")
    (folder / "checkpoints").rename(project.tmp / "scratch")
    (folder / "checkpoints").symlink_to(project.tmp / "scratch")
    assert "a link leads out" in project.run("rm", folder, "--checkpoints").stderr
    assert steps_in(folder) == [10, 20, 30, 40, 50]
    (folder / "checkpoints").unlink()
    (project.tmp / "scratch").rename(folder / "checkpoints")
    project.run("rm", folder, "--checkpoints")
    assert steps_in(folder) == [10, 40, 50]


def test_rm_removes_a_programs_own_older_files_and_a_sweep_with_its_last_point(project):
    config = project.toy("files", "sweep.'params.x' = [0, 1]", ["--steps=30"])
    points, _ = submit(project, config, *OWN_FILES, "--local")
    (points[0] / "ckpt/step-10.txt").rename(points[0] / "ckpt/best.txt")
    project.run("rm", "job/sweep_1", "--checkpoints")
    left = [sorted(file.name for file in (point / "ckpt").iterdir()) for point in points]
    assert left == [["best.txt", "step-30.txt"], ["step-30.txt"]]
    project.run("rm", points[0])
    assert len(project.rows("ls")) == 1
    project.run("rm", points[1])
    assert os.listdir(project.dir / "runs/job") == [".removed-sweep_1"]


def test_rm_refuses_a_link_to_a_run_and_no_later_run_gets_a_removed_number(project):
    config = project.command(["true"])
    first, second = (project.submit(config, "--local") for _ in range(2))
    (project.dir / "best").symlink_to(first)
    second.rename(project.tmp / "archive")
    second.symlink_to(project.tmp / "archive")
    for name in ("best", "best/", "job/run_2", "job"):
        assert "is a link to" in project.run("rm", name, status=2).stderr
    assert (first / "run.json").exists() and (second / "run.json").exists()
    project.run("rm", project.submit(config, "--local"), first)
    assert project.submit(config, "--local").name == "run_4"


@pytest.mark.parametrize(
    ("save", "left"),
    [
        ("echo x >model_$n.pt; sleep 0.05; echo x >optim_$n.pt", ["model_3.pt", "optim_3.pt"]),
        ("mkdir $n; echo x >$n/own; [ $n = 1 ] || ln -s ../1/own $n/base", ["1", "2", "3"]),
    ],
    ids=["two-files", "links"],
)
def test_rm_keeps_all_that_belongs_to_a_programs_newest_save(project, save, left):
    command = f"mkdir {{run_dir}}/ck; cd {{run_dir}}/ck; for n in 1 2 3; do sleep 0.05; {save}; done"
    config = project.command(command, "recovery.checkpoint_glob = '{run_dir}/ck/*'")
    folder = project.submit(config, "--local")
    project.run("rm", folder, "--checkpoints")
    assert sorted(os.listdir(folder / "ck")) == left
    if "1" in left:
        assert (
            "a fork would lack" in project.run("submit", config, "--from", folder, "--local", status=1).stderr
        )


def test_rm_spares_a_run_that_is_resumed_while_it_removes_others(project):
    config = project.command(["true"])
    first, second = (project.submit(config, "--local") for _ in range(2))
    trace = project.tmp / "trace"
    # strace stops it at its first rename, which comes after all of its checks.
    pause = ["strace", "-o", trace, "-e", "trace=rename", "-e", "inject=rename:signal=STOP:when=1"]
    command = [*pause, "sh", "-c", f'echo $$; exec "{RUN}" rm "$@"', "-", first, second]
    with subprocess.Popen(
        command, env=project.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as removing:
        pid = int(removing.stdout.readline())
        try:
            wait_until(lambda: "stopped by SIGSTOP" in trace.read_text(), "it has begun to remove")
            project.run("resume", second, "--local")
        finally:
            os.kill(pid, signal.SIGCONT)
        assert "job/run_2 has just been resumed" in removing.communicate()[1]
    assert not first.exists() and project.status(second)["attempts"] == 2
