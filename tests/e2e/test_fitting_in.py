"""Help, completions, the manual page and the schema."""

import json
import re

import jsonschema
import pytest
import tomllib
from support import REPO, RUN


def commands(project):
    return [line.split("\t")[0] for line in project.run("__complete", "").stdout.splitlines()]


def test_the_files_in_share_are_current(project):
    assert project.run("manual").stdout == (REPO / "share/man/run.1").read_text(), "run `make docs`"
    assert project.run("schema").stdout == (REPO / "share/schema/run.schema.json").read_text(), (
        "run `make docs`"
    )


def test_each_command_has_examples_and_is_in_the_docs_with_its_options(project):
    docs = "".join(page.read_text() for page in (REPO / "docs").glob("*.md"))
    assert len(commands(project)) == 29 and re.fullmatch(
        r"run \d+\.\d+\.\d+\n", project.run("--version").stdout
    )
    for command in set(commands(project)) - {"supervise"}:
        assert re.search(f"Examples?:\n.*run {command}", project.run(command, "--help").stdout)
        assert project.run("help", command).stdout == project.run(command, "--help").stdout
        options = re.findall(r"^--\S+", project.run("__complete", command, "-").stdout, re.MULTILINE)
        usage = "".join(re.findall(rf"run {command}\b.*(?:\n {{4,}}\S.*)?", docs))
        assert usage and (command == "worker" or all(option in usage for option in options[1:])), command


def test_man_shows_the_manual(project, shells):
    result = project.call("man", "--warnings", "-l", REPO / "share/man/run.1", env={"MANWIDTH": "100"})
    assert result.stderr == ""
    for text in ("run submit FILE [KEY=VALUE ...]", "--after RUN", "slurm.max_parallel (a whole number)"):
        assert text in result.stdout


def test_the_schema_takes_our_configs_and_refuses_what_run_does(project):
    schema = json.loads(project.run("schema").stdout)
    jsonschema.Draft4Validator.check_schema(schema)
    validator = jsonschema.Draft4Validator(schema)
    for file in (*REPO.glob("configs/**/*.toml"), *REPO.glob("share/examples/*/*.toml")):
        validator.validate(tomllib.loads(file.read_text()))
    sound = [
        'sweep."params.x" = [1]',
        "[[sweep.points]]\nparams.x = 1",
        "model.own = 1",
        'slurm.qos = ""',
        'optimizer.groups.a = {match = ["x"], lr = 1}',
    ]
    wrong = [
        "resources.node = 2",
        "resources.nodes = 0",
        'launch.tasks = "all"',
        "resource.nodes = 1",
        "setup.job = 1",
        "optimizer.groups.a.rate = 1",
    ]
    for text in sound + wrong:
        project.run("submit", project.command(["true"], text), "--dry-run", status=0 if text in sound else 2)
        assert validator.is_valid(tomllib.loads(text)) == (text in sound), text


@pytest.mark.parametrize(
    ("shell", "load"),
    [
        ("bash --norc", "source <(run completion bash)"),
        ("zsh -f", "autoload compinit; compinit -u; source <(run completion zsh)"),
        ("fish --no-config", "set fish_autosuggestion_enabled 0; run completion fish | source"),
    ],
)
def test_a_shell_completes_commands_runs_and_keys(project, terminal, shells, shell, load):
    for name in ("gpt", "two words"):
        project.submit(project.command(["true"], "params.rate = 1"), f"run.name={name}", "--local")
    terminal.type(f"PATH={RUN.parent}:$PATH; exec {shell}\n{load}; echo ready'-'now\n")
    terminal.wait_for("ready-now")
    for typed, completed in (
        ("run subm", "run submit"),
        ("run submit jo", "run submit job.toml"),
        ("run submit job.toml --dr", "run submit job.toml --dry-run"),
        ("run submit job.toml resources.gpus_", "run submit job.toml resources.gpus_per_node="),
        (
            "run submit --local job.toml launch.tasks=per-n",
            "run submit --local job.toml launch.tasks=per-node",
        ),
        ("run submit job.toml data.path=jo", "run submit job.toml data.path=job.toml"),
        ("run submit job.toml --after gpt/r", "run submit job.toml --after gpt/run_1"),
        ("run submit job.toml params.", "run submit job.toml params.rate="),
        ("run status tw", r"run status two\ words"),
        ("run ls --state fa", "run ls --state failed"),
    ):
        terminal.type(f"\x15\x0c{typed}\t")
        terminal.wait_for(re.escape(completed) + " *\n")
