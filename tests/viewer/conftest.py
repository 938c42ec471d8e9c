import os
import subprocess

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import command, needs

PATIENCE = 150_000  # milliseconds; a first game may have to compile


class Viewer:
    """`multiagentrl watch`, in an empty folder that also takes its temporary files."""

    def __init__(self, folder, *arguments):
        folder.mkdir()
        self.folder = folder
        self.process = subprocess.Popen(
            command("watch", *arguments, "--port", 0),
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder,
            env=os.environ | {"TMPDIR": str(folder)},
        )
        self.address = self.process.stdout.readline().split()[2]

    @property
    def players(self):
        launchers = psutil.Process(self.process.pid).children()
        return [player for launcher in launchers for player in launcher.children()]

    def stop(self):
        self.process.terminate()
        self.process.wait()
        self.process.stdout.close()


@pytest.fixture
def watch(tmp_path):
    started = []

    def start(*arguments):
        started.append(Viewer(tmp_path / f"viewer-{len(started)}", *arguments))
        return started[-1]

    yield start
    for viewer in started:
        viewer.stop()


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=needs("chromium"), args=["--disable-gpu"])
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser, watch):
    """Any error in its console fails the test."""
    tab, errors = browser.new_page(viewport={"width": 1280, "height": 720}), []
    tab.set_default_timeout(PATIENCE)
    tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
    tab.on("pageerror", lambda error: errors.append(error.stack))
    yield tab
    tab.close()
    assert not errors
