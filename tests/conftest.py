import os
import shutil
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from metercast.cli import main

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skipped = [report for report in reporter.stats.get("skipped", ()) if report.longrepr[-1] != "Skipped: no GPU"]
    if os.environ.get("CI") and skipped:
        reporter.write_line("\nA skipped test is a failure in CI, unless it needs a GPU.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keeps the tests and the user's device profiles apart."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METERCAST_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def fleet():
    """Makes readings with a daily cycle and noise."""

    def make(meters=("a", "b", "c"), days=10, interval=timedelta(hours=1), first=datetime(2024, 3, 4)):
        times = pl.datetime_range(first, first + timedelta(days=days), interval, closed="left", eager=True)
        table = pl.DataFrame({"meter": meters}).join(times.to_frame("time"), how="cross", maintain_order="left_right")
        noise = np.random.default_rng(0).gamma(2, 0.1, len(table))
        value = 1.2 + (pl.col("time").dt.hour() / 24 * 2 * np.pi).sin() + noise
        return table.with_columns(value=value.cast(pl.Float32).cast(pl.Float64))

    return make


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs `metercast` in an empty folder, checks its exit status, and gives its `out` and `err`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, status=0):
        found = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run_command


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip("no Chromium on PATH, so the HTML pages were not opened in a browser")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        yield chromium
        chromium.close()


@pytest.fixture
def open_page(browser):
    """Opens an HTML file. The test fails if the page logs an error, opens a dialog or asks for anything else."""
    context = browser.new_context(offline=True)
    faults = []

    def open_file(path):
        page = context.new_page()
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        page.wait_for_selector(".chart .main-svg")
        return page

    yield open_file
    context.close()
    assert faults == []
