"""CUDA is started on each GPU before the ranks are. A stand-in takes the place of the driver library."""

import pytest
from support import BUILD, events, wait_until

SAY_HOST = "echo $RUN_ATTEMPT $(hostname) >>{run_dir}/hosts"
ERROR = "CUDA does not start on GPU 1: cuDevicePrimaryCtxRetain failed with CUDA_ERROR_ECC_UNCORRECTABLE"


def submit(lab, faulty, *settings):
    """Returns the run's folder, and the attempts and hosts that had ranks."""
    libraries = f"{BUILD}/tests/fake-cuda:{lab.env.get('LD_LIBRARY_PATH', '')}"
    config = lab.command(SAY_HOST, "resources = {nodes = 2, gpus_per_node = 2, cpus_per_rank = 1}")
    folder = lab.submit(
        config, *settings, "--wait", env={"LD_LIBRARY_PATH": libraries, "FAULTY_HOSTS": faulty}
    )
    return folder, set((folder / "hosts").read_text().splitlines())


@pytest.mark.parametrize(
    "setting",
    ["resources.spare_nodes=1", "launch.tasks=per-node", "resources.ranks_per_node=1"],
)
def test_a_node_with_a_faulty_gpu_is_replaced(lab, setting):
    folder, hosts = submit(lab, "gpu02", setting)
    assert len(hosts) == 2 and hosts < {"1 gpu01", "1 gpu03", "1 gpu04"}
    assert lab.why(folder, "cause", "host", "detail") == ("gpu", "gpu02", f"on gpu02: {ERROR}")


def test_a_driver_that_crashes_takes_only_the_check_with_it(lab):
    lab.env["FAULT"] = "crash"
    folder, hosts = submit(lab, "gpu02", "resources.spare_nodes=1")
    assert hosts == {"1 gpu01", "1 gpu03"}
    assert lab.why(folder)["detail"].endswith("on GPU 1: the check was killed by SIGABRT")


def test_a_restart_waits_until_the_gpus_memory_is_free(lab):
    busy = lab.tmp / "busy"
    lab.env |= {"LD_LIBRARY_PATH": f"{BUILD}/tests/fake-cuda", "BUSY_FILE": str(busy)}
    settings = "resources = {gpus_per_node = 1, cpus_per_rank = 1}\nrecovery.restart = true"
    folder = lab.submit(lab.command('[ $RUN_ATTEMPT = 1 ] || { touch "$BUSY_FILE"; exit 1; }', settings))
    wait_until(lambda: busy.exists() and busy.stat().st_size >= 3, "the worker has looked a few times")
    assert len(events(folder, "began")) == 1
    busy.unlink()
    lab.run("wait", folder)
    assert "less free memory" not in (folder / "logs/job.log").read_text()


def test_no_node_is_blamed_if_all_fail_alike(lab):
    folder, hosts = submit(lab, "gpu01 gpu02")
    assert hosts == {"0 gpu01", "0 gpu02"}
    assert not events(folder, "fault")
    assert ERROR in (folder / "logs/job.log").read_text()


@pytest.mark.parametrize("faulty", ["gpu01", "gpu01 gpu02 gpu03 gpu04"])
def test_a_job_on_one_node_tries_one_other(lab, faulty):
    _, hosts = submit(lab, faulty, "resources.nodes=1")
    assert hosts == {"1 gpu02"}
