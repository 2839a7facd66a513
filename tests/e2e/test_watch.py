"""run watch, in tmux."""

import re
import signal

import pytest
from support import HOSTILE, RUN, order, wait_for_steps, wait_until


def start_watching(project, terminal, *settings):
    process, folder = project.submit_in_background(
        project.toy(more="train.steps = 9000"), "--local", *settings
    )
    wait_for_steps(folder, attempt=0, count=3)
    terminal.type(f"stty -g >before; {RUN} watch; echo status $?; stty -g >after\n")
    terminal.wait_for("q quit")
    return process, folder


def check_given_back(project, terminal, status):
    terminal.wait_for(f"status {status}")
    wait_until(
        lambda: (project.dir / "after").exists() and (project.dir / "after").read_text(), "stty has run"
    )
    assert (project.dir / "after").read_text() == (project.dir / "before").read_text()
    assert terminal.ask("#{alternate_on} #{cursor_flag} #{wrap_flag}") == "0 1 1"
    assert "q quit" not in terminal.screen()


def test_it_stays_live_through_resizes_and_the_runs_end(project, terminal):
    process, folder = start_watching(project, terminal, "resources.ranks_per_node=2")
    step = int(terminal.wait_for(r"step +(\d+) of 9000")[1])
    wait_until(lambda: int(terminal.wait_for(r"step +(\d+) of")[1]) > step, "the step has moved on")
    terminal.wait_for("[\u2801-\u28ff]")

    title = terminal.ask("#{pane_title}")
    order(folder, 0, f"print({HOSTILE!r}); print('界' * 200); print('the end')")
    terminal.wait_for("visible.*\n(.*\n)?界+~\nthe end")
    assert terminal.ask("#{pane_title}") == title

    for columns, rows in ((40, 16), (3, 2), (1, 1), (160, 50)):
        terminal.resize(columns, rows)
        if columns >= 40:
            terminal.wait_for(rf"(?s)\Arun .*\n── rank 0 ─{{{columns - 10}}}\n.*\nq quit[^\n]*\n\Z")
    terminal.type("n")
    terminal.wait_for("── rank 1 ")
    (folder / "finish").touch()
    project.finish(process)
    terminal.wait_for("state +completed")
    terminal.type("q")
    check_given_back(project, terminal, 0)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_the_terminal_back_and_leaves_the_run_alone(project, terminal, ending):
    _, folder = start_watching(project, terminal)
    if ending == signal.SIGINT:
        terminal.type("\x03")
    else:
        shell = terminal.ask("#{pane_pid}")
        with open(f"/proc/{shell}/task/{shell}/children") as children:
            project.call("kill", "-TERM", children.read().strip())
    check_given_back(project, terminal, 130)
    assert project.status(folder)["state"] == "running"


def test_it_can_be_suspended(project, terminal):
    start_watching(project, terminal)
    terminal.type("\x1a")
    check_given_back(project, terminal, "14[78]")
    terminal.type("fg; echo ended $?\n")
    terminal.wait_for("q quit")
    terminal.type("q")
    terminal.wait_for("ended 0")


def test_a_sweep_is_ranked_and_a_silent_slurm_does_not_hold_up_quitting(project, terminal):
    project.run("submit", project.toy(more='sweep."params.x" = [7, 8]', args=["--steps=3"]), "--local")
    terminal.type(f"{RUN} watch\n")
    terminal.wait_for(r"job/sweep_1: 2 completed(.*\n)+.*run_1 +completed.* 8 ")
    terminal.type("q")
    terminal.wait_for(r"watch\n")

    project.wrap("sbatch", "echo 77")
    env = project.wrap("squeue", "exit 1")
    project.run("submit", "job.toml", "params.x=1", env=env)
    project.wrap("squeue", "touch asked; exec sleep 1000")
    terminal.type(f"PATH={project.tmp}:$PATH {RUN} watch; echo ended $?\n")
    wait_until((project.dir / "asked").exists, "Slurm is asked")
    assert re.search("pending .unchecked.", terminal.wait_for("(?s).*could not be confirmed")[0])
    terminal.type("q")
    terminal.wait_for("ended 0")  # the clean-up would cut a leak check short, which then spins for ever


def test_it_needs_a_terminal(project):
    project.submit(project.command(["true"]), "--local")
    assert "needs a terminal" in project.run("watch", status=2).stderr
