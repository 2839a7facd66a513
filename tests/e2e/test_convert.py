"""Runs job scripts with sbatch, and their conversions with run, and compares what the ranks were given.

The first comment of each script in job_scripts/ has the right result.
"""

import json
import shutil
from pathlib import Path

import pytest
import tomllib
from support import rank_log, wait_until

SCRIPTS = Path(__file__).parent / "job_scripts"


def starts_pytorch(*values):
    return pytest.param(*values, marks=pytest.mark.release)


@pytest.fixture
def scripts(lab):
    shutil.copytree(SCRIPTS, lab.dir, dirs_exist_ok=True)
    lab.write("", "start.sh")
    lab.env |= lab.wrap("apptainer", 'shift 3; exec "$@"')


def shown_in(output):
    lines = [line.partition("SHOW ")[2] for line in output.splitlines() if "SHOW " in line]
    return sorted(map(json.loads, lines), key=lambda given: given["rank"])


def sbatch(lab, name, *args):
    """Submits the script, and returns its job's id and a function that reads its output."""
    job = lab.call("sbatch", "--parsable", "-o", "sbatch.log", f"{name}.sbatch", *args).stdout.strip()
    log = lab.dir / "sbatch.log"
    return job, lambda: log.read_text() if log.exists() else ""


def given_by_sbatch(lab, name, *args):
    job, output = sbatch(lab, name, *args)
    wait_until(lambda: lab.state(job) in ("COMPLETED", "FAILED"), "the script has ended")
    assert lab.state(job) == "COMPLETED", output()
    return shown_in(output())


def given_by_run(lab, name, *settings):
    folder = lab.submit(f"{name}.toml", *settings, "--wait")
    return shown_in("".join(log.read_text() for log in folder.glob("logs/rank-*.log")))


class Conversion:
    def __init__(self, project, name):
        self.output = project.run("init", "--from", f"{name}.sbatch").stderr
        self.file = project.dir / f"{name}.toml"
        self.config = tomllib.loads(self.file.read_text())
        listed = self.output.partition("warning: not converted:\n")[2].partition("\nrun: ")[0]
        self.not_converted = listed.splitlines()
        rows = [line.split() for line in self.output.splitlines()]
        self.before, self.after = (row[1:] for row in rows if row[0] in ("script", "config"))


@pytest.mark.parametrize(
    ("name", "nodes", "ranks"),
    [
        ("declared-array", 1, 2),
        ("nodes-from-ntasks", 3, 6),
        ("product-is-no-argument", 1, 2),
        ("resubmits-in-trap", 1, 1),
        ("shell-state", 2, 4),
        ("srun-option-value", 1, 2),
        ("srun-options-in-array", 1, 2),
        starts_pytorch("container-shell-no-srun", 1, 2),
        starts_pytorch("kept-launcher-threads", 1, 4),
        starts_pytorch("torchrun-options-in-array", 1, 2),
    ],
)
def test_the_ranks_get_what_they_got_from_sbatch(lab, scripts, name, nodes, ranks):
    # Accelerate finds no GPU on the lab, and would start only one process.
    lab.env["HF_HOME"] = str(lab.home)
    (lab.home / "accelerate").mkdir()
    (lab.home / "accelerate/default_config.yaml").write_text(
        "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nmain_process_port: 0\n"
    )
    conversion = Conversion(lab, name)
    assert conversion.not_converted == []
    assert conversion.before == conversion.after and conversion.after[:2] == [str(nodes), str(ranks)]
    expected = given_by_sbatch(lab, name)
    assert len(expected) == ranks
    assert given_by_run(lab, name) == expected


@pytest.mark.release
def test_a_launcher_that_stays_starts_the_same_ranks(lab, scripts):
    (line,) = Conversion(lab, "kept-torchrun").not_converted
    assert "$more may hold more of its options" in line
    expected = given_by_sbatch(lab, "kept-torchrun")
    assert len(expected) == 2 and given_by_run(lab, "kept-torchrun") == expected


@pytest.mark.release
def test_init_says_that_cpus_were_rounded_down(lab, scripts):
    conversion = Conversion(lab, "cpus-rounded-down")
    assert (conversion.before, conversion.after) == (["1", "4", "7", "4"], ["1", "4", "4", "4"])
    (line,) = conversion.not_converted
    assert "CPUs (the script had 7, and the config has 4" in line
    expected = given_by_sbatch(lab, "cpus-rounded-down")
    assert [given["job_cpus"] for given in expected] == ["7"] * 4
    assert given_by_run(lab, "cpus-rounded-down") == [given | {"job_cpus": "4"} for given in expected]


@pytest.mark.release
def test_init_says_how_lightning_keeps_its_two_processes(lab, scripts):
    (line,) = Conversion(lab, "lightning-own-ranks").not_converted
    assert "Lightning" in line and "set resources.ranks_per_node = 2" in line
    expected = given_by_sbatch(lab, "lightning-own-ranks")
    assert len(expected) == 2
    assert given_by_run(lab, "lightning-own-ranks", "resources.ranks_per_node=2") == expected


def test_the_scripts_arguments_are_listed_and_params_take_their_place(lab, scripts):
    conversion = Conversion(lab, "later-arguments")
    assert [line.split()[2] for line in conversion.not_converted] == ["first=$1", "second=$2", "third=$3"]
    text = conversion.file.read_text()
    for number in "123":
        text = text.replace(f"${number}", f"{{params.p{number}}}")
    conversion.file.write_text(text)
    (expected,) = given_by_sbatch(lab, "later-arguments", "a", "b c", "d")
    assert given_by_run(lab, "later-arguments", "params.p1=a", "params.p2=b c", "params.p3=d") == [expected]


def test_a_program_is_warned_by_the_same_signal(lab, scripts):
    conversion = Conversion(lab, "warning-signal")
    assert conversion.config["recovery"] == {"stop_signal": "USR2", "stop_margin": "10m"}
    assert "line 5 has --requeue. Does the program go on" in conversion.output

    job, output = sbatch(lab, "warning-signal")
    wait_until(lambda: "training" in output(), "the script's program runs")
    lab.call("scancel", "--signal=USR2", job)  # as Slurm would, ten minutes before the limit
    lab.wait_for_state(job, "COMPLETED")

    folder = lab.submit("warning-signal.toml", "recovery.restart=true")
    wait_until(lambda: (folder / "logs/rank-0.log").exists() and rank_log(folder), "the run's program runs")
    lab.run("stop", folder)
    assert rank_log(folder) == output() == "training\nsaved\n"


def test_a_script_that_submits_itself_again_is_resumable(project):
    shutil.copy(SCRIPTS / "resubmits-in-trap.sbatch", project.dir)
    assert Conversion(project, "resubmits-in-trap").config["recovery"]["restart"] is True


def test_a_script_saved_on_windows_gives_the_same_config(project):
    script = (SCRIPTS / "shell-state.sbatch").read_text()
    clean = project.run("init", "-", "--from", project.write(script, "job.sh"))
    project.write("\ufeff" + script.rstrip().replace("\n", "\r\n"), "job.sh")
    saved = project.run("init", "-", "--from", "job.sh")
    assert (saved.stdout, saved.stderr) == (clean.stdout, clean.stderr)
