"""run::train's sessions, groups and SyncBatchNorm, on real ranks."""

import json
import socket

import pytest
import tomllib
from support import PROBE, events, losses, metrics, rank_log, reports

pytestmark = pytest.mark.train

GROUPS = 'params.scenario = "groups"'


def by_hand(project, *args, ranks=3):
    """Starts the probe's ranks with no launcher, so nothing but the library ends them."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    env |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    return [
        project.start(PROBE, *args, env={**env, "RANK": str(rank), "LOCAL_RANK": str(rank)})
        for rank in range(ranks)
    ]


def test_collectives_subgroups_and_what_only_the_main_rank_does(lab):
    folder = lab.submit(lab.probe(GROUPS, ranks=2), "resources.nodes=2", "params.lists=3 0 2,1", "--wait")
    seen = [{name: tensor.tolist() for name, tensor in report.items()} for report in reports(folder)]
    for rank, own in enumerate(seen):
        assert (own["sum"], own["max"], own["root"]) == (6, 3, 3)
        assert own["uneven"] == [[n, n] for n in (1, 2, 2, 3, 3, 3)]
        assert own["node"] == ([0, 1] if rank < 2 else [2, 3])
        assert own["part"] == ([1] if rank == 1 else [3, 0, 2])
        assert own["flags"] == [rank % 2, rank == 0, rank % 2 == 0]
        assert own["shared"] == seen[0]["shared"]
        assert "from every rank" in rank_log(folder, rank)
        assert ("from the main rank" in rank_log(folder, rank)) == (rank == 0)
    assert len({tuple(own["own"]) for own in seen}) == 4
    assert [file.read_text() for file in (folder / "notes").iterdir()] == ["0"]
    assert [(line["step"], line["rank"]) for line in metrics(folder)] == [(7, 0)]
    hosts = json.loads((folder / "environment/attempt-0.json").read_text())["hosts"]
    assert [host["ranks"] for host in hosts.values()] == [[0, 1], [2, 3]]


def test_one_rank_needs_no_backend(project):
    folder = project.submit(project.probe(GROUPS), 'params.lists="0"', "--local")
    assert reports(folder)[0]["part"].tolist() == [0]
    assert json.loads((folder / "environment/attempt-0.json").read_text())["backend"] == "none"


@pytest.mark.parametrize(
    ("lists", "said"),
    [("0 1,1", "rank 1 is listed twice"), ("1,", "rank 0 is in no list"), ("0,1 2", "has no rank 2")],
)
def test_lists_that_do_not_divide_the_group_are_refused(project, lists, said):
    config = project.probe(GROUPS, ranks=2)
    assert said in project.run("submit", config, f'params.lists="{lists}"', "--local", status=1).stderr


def test_a_second_session_is_an_error(project):
    result = project.call(PROBE, project.probe('params.scenario = "twice"'), status=1)
    assert "run::main was called a second time" in result.stderr
    assert events(project.dir / "runs/job/run_1", "ended")[0]["outcome"] == "failed"


def test_an_adopted_group_trains_and_is_left_alone(project):
    config = project.probe("train.steps = 5\ntrain.log_every = 1", ranks=2)
    env = {"PROBE_STORE": str(project.tmp / "store")}
    ranks = [project.start(PROBE, config, "params.lists=1 0", env={**env, "PROBE_RANK": r}) for r in "01"]
    for rank in ranks:
        assert project.finish(rank).stdout.endswith("the group still has 2 ranks\n")
    assert losses(project.dir / "runs/job/run_1") == losses(project.submit(config, "--local"))


@pytest.mark.parametrize(
    ("how", "rank", "said"),
    [
        ("exception", 2, "the probe gives up"),
        ("exception", 0, "the probe gives up"),
        ("number", 1, "no std::exception"),
        ("before_split", 1, "the probe gives up"),
    ],
)
def test_an_exception_ends_all_ranks_though_no_launcher_does(project, how, rank, said):
    config = project.probe(f'params = {{scenario = "fail", how = "{how}", rank = {rank}}}', ranks=3)
    results = [project.finish(process, 1) for process in by_hand(project, config)]
    assert said in results[rank].stderr
    assert said in events(project.dir / "runs/job/run_1", "ended")[0]["detail"]


def test_a_collective_times_out(project):
    config = project.probe('params = {scenario = "fail", how = "absent", rank = 1}', ranks=2)
    result = project.run("submit", config, "train.collective_timeout=5s", "--local", status=1)
    assert "Timed out waiting 5000ms" in result.stderr


@pytest.mark.parametrize("launcher", ["run", "none"])
def test_a_seed_is_drawn_shared_and_recorded(project, launcher):
    config = project.probe(GROUPS + "\ntrain.seed = -1", ranks=2)
    seeds = []
    for number in (1, 2):
        if launcher == "run":
            project.submit(config, "--local")
        else:
            for process in by_hand(project, config, ranks=2):
                project.finish(process)
        folder = project.dir / f"runs/job/run_{number}"
        seeds.append(tomllib.loads((folder / "config.toml").read_text())["train"]["seed"])
        assert [report["seed"].item() for report in reports(folder)] == [seeds[-1]] * 2
    assert seeds[0] != seeds[1]
    repeated = project.submit(folder / "config.toml", "--local")
    assert reports(repeated)[1]["own"].equal(reports(folder)[1]["own"])


def test_the_start_is_reported_and_the_switches_are_set(project):
    def switches(*settings):
        folder = project.submit(project.probe("train.steps = 1", ranks=2), *settings, "--local")
        report = json.loads((folder / "environment/attempt-0.json").read_text())
        assert report["libtorch"].startswith("2.") and report["cpu"]["threads"] >= 1
        return rank_log(folder), list(report["switches"].values())

    log, default = switches("train.accumulation=2", "train.print_config=true")
    assert default == ["ieee", "tf32", "ieee", False, False]
    for part in ("2 ranks (device cpu, backend gloo), batch 16", socket.gethostname(), "accumulation 2"):
        assert part in log
    assert "lr 0.001" in log and "warmup_steps = 100" in log
    log, changed = switches("train.tf32=false", "train.cudnn_benchmark=true", "train.deterministic=true")
    assert changed == ["ieee", "ieee", "ieee", True, True]
    assert "warmup_steps = 100" not in log
    assert switches("train.tf32=true", "train.matmul_precision=medium")[1][:3] == ["tf32", "tf32", "bf16"]


def test_a_model_key_that_is_never_read_is_named(project):
    log = rank_log(
        project.submit(project.probe("train.steps = 1\nmodel = {widht = 8, dropout = 0}"), "--local")
    )
    assert "has not read model.widht, so it has no effect on the model; did you mean model.width?" in log
    assert "model.dropout" not in log


@pytest.mark.parametrize("cut", [3, 0])
def test_sync_batch_norm_on_uneven_batches_is_batch_norm_on_the_whole(project, cut):
    import torch
    from reference_probe import waves

    folder = project.submit(
        project.probe(f'params = {{scenario = "batch_norm", cut = {cut}}}', ranks=2), "--local"
    )
    norm = torch.nn.BatchNorm2d(4)
    norm.weight.data, norm.bias.data = waves((4,), 0.3) + 2, waves((4,), 0.7)
    x = (3 * waves((11, 4, 5, 3), 0.37) + 10).requires_grad_()
    y = norm(x)
    (y * waves(y.shape, 0.11)).sum().backward()

    first, second = reports(folder)
    assert (len(first["y"]), len(second["y"])) == (cut, 11 - cut)
    pairs = [
        (torch.cat([first[name], second[name]]), whole)
        for name, whole in [("y", y), ("dx", x.grad), ("evaluated", norm.eval()(x))]
    ]
    pairs += [
        (first[name] + second[name], whole.grad)
        for name, whole in [("dweight", norm.weight), ("dbias", norm.bias)]
    ]
    for own in (first, second):
        pairs += [(own["mean"], norm.running_mean), (own["var"], norm.running_var)]
    for ours, expected in pairs:
        torch.testing.assert_close(ours, expected, atol=1e-5, rtol=1e-6)
