"""run report, in headless Chromium."""

import json
import os
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from support import HOSTILE, TOY, events, order, wait_for_steps, wait_until

# Added to a copy of the page: uses it as a reader would, and writes down what is then there.
VISITOR = """<script type="module">
const all = (selector) => [...document.querySelectorAll(selector)];
const lengths = () => all(".curve").map((path) => path.getTotalLength());
const seen = { text: document.body.textContent, curves: lengths() };
seen.charts = all("h3").map((title) => title.textContent);
seen.spans = all(".span").map((span) => span.style.background);
seen.levels = all(".level").map((path) => path.getTotalLength());
seen.dots = all("#against circle").length;
seen.marks = all(".mark").length;
seen.columns = all("#runs th").map((title) => title.textContent);
seen.overflow = document.documentElement.scrollWidth > innerWidth;
const move = new PointerEvent("pointermove", { clientX: 200 });
for (const target of all("svg, .span, .mark")) target.dispatchEvent(move);
all("#logarithmic").forEach((box) => box.click());
seen.logarithmic = lengths();
all("#runs th button").forEach((title) => title.click());
all("#runs input").slice(0, 1).forEach((box) => box.click());
seen.left = lengths().length;
seen.injected = all("main script, main img").length;
document.body.textContent = `SEEN ${encodeURIComponent(JSON.stringify(seen))} END`;
</script>"""
MARKUP = "</script><script>console.error('steered')</script><img src=x onerror=alert(1)><!--"


def visit(project, page, width=1200):
    copy = project.tmp / "visited.html"
    copy.write_text(Path(page).read_text() + VISITOR)
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    result = project.call(
        "chromium",
        "--headless",
        "--no-first-run",
        *(f"--disable-{feature}" for feature in quiet),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={project.tmp}/profile",
        f"--window-size={width},900",
        "--enable-logging=stderr",
        "--dump-dom",
        copy.as_uri(),
        env={"TMPDIR": "/tmp"},  # its socket's path must be short
    )
    seen = json.loads(unquote(re.search(r"SEEN (\S+) END", result.stdout)[1]))
    return {**seen, "errors": [line for line in result.stderr.splitlines() if ":CONSOLE" in line]}


@pytest.mark.release
@pytest.mark.tooling
def test_a_run_with_a_fault_is_drawn_and_accounted_for(lab, browser):
    folder = lab.submit(lab.toy(more="resources = {nodes = 2, gpus_per_node = 1}"), "checkpoint.every=40")
    wait_for_steps(folder, attempt=0, count=45)
    order(folder, 0, f"run_client.log(40, **{{{MARKUP!r}: 1}}); raise ValueError({MARKUP + HOSTILE!r})")
    wait_for_steps(folder, attempt=1, count=40)
    status = lab.complete(folder)

    (run,) = json.loads(lab.run("report", "--json").stdout)["runs"]
    assert [(span["use"], span["attempt"]) for span in run["spans"] if span["use"] in ("kept", "lost")] == [
        ("kept", 0),
        ("lost", 0),
        ("kept", 1),
    ]
    seconds = run["seconds"]
    assert seconds["allocated"] == pytest.approx(
        run["spans"][-1]["end"] - run["submitted"] - seconds["queued"], abs=0.01
    )
    assert run["gpu_hours"] == pytest.approx(2 * seconds["allocated"] / 3600)
    assert run["kept_share"] == pytest.approx(seconds["kept"] / seconds["allocated"])
    loss = next(curve for curve in run["curves"] if curve["name"] == "loss")
    assert [point[0] for point in loss["points"]] == list(range(1, status["step"] + 1))

    page = lab.run("report").stdout.strip()
    assert page == str(folder / "report.html")
    assert not re.search(r"(src|href)=.?https?:|@import|url\(", Path(page).read_text())
    for width in (500, 1400):
        seen = visit(lab, page, width)
        assert (seen["errors"], seen["injected"], seen["overflow"]) == ([], 0, False)
        assert (
            seen["charts"] == ["loss", MARKUP]
            and seen["curves"][0] > 300
            and seen["logarithmic"] != seen["curves"]
        )
        assert {"var(--kept)", "var(--lost)", "var(--overhead)"} <= set(seen["spans"]) and seen["marks"] == 1
        assert f"ValueError: {MARKUP}" in seen["text"].split('{"format"')[0]


def test_the_use_of_the_nodes_is_set_against_what_was_asked_for(project, browser):
    process, folder = project.submit_in_background(project.toy(), "--local", "resources.memory=64G")
    wait_until(
        lambda: sum(line["seconds"] for line in events(folder, "usage") if line["step"]) > 5, "it has run"
    )
    project.complete(folder)
    project.finish(process)
    seen = visit(project, project.run("report").stdout.strip(), width=500)
    assert (seen["errors"], seen["overflow"], len(seen["levels"])) == ([], False, 2)
    assert min(seen["levels"]) > 300
    assert re.search(r"peak \d+M of 64G.*Advice: peak memory", seen["text"])


@pytest.mark.release
def test_a_sweep_is_overlaid_with_the_settings_that_differ(project, browser):
    project.python("for step in range(9): run_client.log(step, loss=float(sys.argv[1]) / (step + 1))")
    more = 'sweep."env.HF_TOKEN" = ["hf_private"]\nsweep."params.x" = [2, 1, "nan"]\n'
    more += f'sweep."params.y" = [{json.dumps(MARKUP)}, 0]'
    project.run(
        "submit",
        project.command([*TOY[:2], "train.py", "{params.x}", "--api-key", "hf_private"], more),
        "--local",
    )
    page = project.run("report", "job").stdout.strip()
    assert "hf_private" not in Path(page).read_text()
    seen = visit(project, page)
    assert (seen["errors"], seen["injected"], len(seen["curves"]), seen["left"]) == ([], 0, 4, 3)
    assert seen["columns"][:5] == ["run", "loss", "params.x", "params.y", "state"]

    page = project.run("report", "job/sweep_1/run_0", "job/sweep_1/run_2").stdout.strip()
    assert page == str(project.dir / "run-report.html")
    assert visit(project, page)["columns"][:4] == ["run", "loss", "params.x", "state"]


@pytest.mark.release
@pytest.mark.tooling
def test_a_run_that_has_not_begun_has_a_report_and_an_error_would_be_seen(lab, browser):
    lab.submit(lab.command(["true"], 'slurm.sbatch_args = ["--hold"]'))
    page = Path(lab.run("report", "-o", "page.html").stdout.strip())
    seen = visit(lab, page)
    assert (seen["errors"], seen["curves"], seen["spans"]) == ([], [], ["var(--queued)"])
    page.write_text(page.read_text().replace("function figures() {", "function figures() { missing();"))
    assert "missing is not defined" in visit(lab, page)["errors"][0]
