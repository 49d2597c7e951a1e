"""Real Chromium, against the MLflow server that `abtest ui` starts."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from abtest.collect.launch import free_port
from tests.support.processes import is_running, listening_addresses, wait_for

pytestmark = pytest.mark.browser

# The browser can then reach nothing but this machine.
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def summary(hostile_run):
    return hostile_run(load=[1, 4])


@pytest.fixture
def page(summary):
    """After the run, as Playwright then has an event loop running in this thread."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        page.set_viewport_size({"width": 1500, "height": 1400})
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        yield page


@pytest.fixture
def ui():
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "abtest", "ui", "--no-browser", *arguments]
        started.append(psutil.Popen(command, stdout=subprocess.PIPE, text=True))
        link = started[0].stdout.readline().strip()
        started.extend(started[0].children(recursive=True))
        assert listening_addresses(started) == {"127.0.0.1"}
        return link

    yield start
    started[0].kill()
    wait_for(lambda: not any(map(is_running, started)), seconds=30)


def filters_and_stays_text(report, summary):
    expect(report.locator(".answer.first")).to_contain_text(summary.answer[0])
    expect(report.locator("#differences svg")).to_contain_text("worse")
    failures, serial = report.locator("#failures > details:visible"), summary.results[1]
    report.get_by_label("Any arm").select_option("b")
    report.get_by_label("Any load").select_option("1")
    expect(failures).to_have_count(serial.trials - serial.valid)
    report.get_by_label("Any finding").select_option("unknown_tool")
    expect(failures).to_have_count(serial.findings["unknown_tool"])
    failures.first.locator("summary").click()
    expect(failures.first.locator("mark")).to_have_text('<｜DSML｜invoke name="bash">')
    expect(failures.first.locator("pre").first).to_contain_text("<script>window.pwned=1</script>")
    expect(failures.first.locator("pre").last).to_contain_text("exec_command")
    report.get_by_label("Search").fill("in no completion")
    expect(failures).to_have_count(0)
    assert report.locator("img, a").count() == 0
    assert report.locator("script").count() == 1


def test_the_report_works_offline_wide_and_narrow(summary, page):
    for width in (1400, 560, 360):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(Path("run/report.html").absolute().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        expect(page.locator("#load svg")).to_have_count(3)  # against concurrency, and over time for each load
        filters_and_stays_text(page, summary)
    assert page.evaluate("window.pwned") is None
    assert {url.rpartition("/")[2] for url in page.requested} == {"report.html"}


def test_the_printed_link_lands_on_charts_and_the_report_works_inside_mlflow(summary, page, ui, cli, client):
    port = free_port()
    printed = re.search(r"http://\S+", cli("report", "run").stdout.splitlines()[-1])[0]
    link = ui("--port", str(port))
    assert link == printed.replace(":5000/", f":{port}/")

    page.goto(link)
    expect(page.get_by_text(re.compile(r"^b: worse, -\d"))).to_be_visible()
    worst = min(summary.comparisons, key=lambda found: found.difference).load
    drawn = "[...document.querySelectorAll('.js-plotly-plot')].map(plot => plot.data ?? [])"
    page.wait_for_function(f"{drawn}.filter(traces => traces.some(it => it.x?.length > 1)).length > 3")
    bars, curves, by_concurrency, *_ = page.evaluate(drawn)
    validity = {(result.arm, result.load): pytest.approx(result.validity) for result in summary.results}
    assert sorted(bars[0]["x"]) == [validity["b", worst], validity["a", worst]]
    assert sorted({curve["y"][-1] for curve in curves}) == [validity["b", worst], validity["a", worst]]
    assert {(*curve["x"],) for curve in by_concurrency} == {(1, 4)}

    server, tracking = link.partition("/#")[0], summary.mlflow
    page.goto(tracking.report_at(server).replace("/artifacts/report.html", ""))
    with page.expect_popup() as opened:
        page.get_by_role("link", name=summary.answer[0]).click(position={"x": 20, "y": 5})
    filters_and_stays_text(opened.value.frame_locator("iframe"), summary)

    page.goto(tracking.report_at(server).replace("report.html", "failures.json"))
    expect(page.get_by_text("window.pwned=1").first).to_be_attached()
    trace = client.search_traces(locations=[tracking.experiment_id], filter_string="tags.finding = 'no_call'")[0]
    page.goto(f"{server}/#/experiments/{tracking.experiment_id}/traces?selectedEvaluationId={trace.info.trace_id}")
    expect(page.get_by_text("![x](/planted)").first).to_be_attached()
    assert page.evaluate("window.pwned") is None
    assert [url for url in page.requested if "planted" in url or "127.0.0.1" not in url] == []
