"""Starts `reelwright review` as a user does, and opens its page in Chromium."""

import csv
import http.client
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_SECONDS = 240
_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


class Server:
    def __init__(self, *arguments, cwd=None, environment=None):
        command = [sys.executable, "-m", "reelwright", *map(str, arguments), "--no-browser", "--json"]
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        options = {"cwd": cwd, "env": os.environ | (environment or {}), "text": True}
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._log, **options)
        line = json.loads(self.process.stdout.readline())
        assert list(line) == ["url"], line
        self.url = line["url"]
        self.port = urlsplit(self.url).port
        self.token = parse_qs(urlsplit(self.url).query)["token"][0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate()
        self._log.seek(0)
        print(self._log.read(), file=sys.stderr)
        self._log.close()

    def kill(self):
        """Returns the processes that it had started."""
        children = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        self.process.wait()
        return children

    def request(self, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body), headers)
        with connection.getresponse() as response:
            found = SimpleNamespace(status=response.status, headers=response.headers, body=response.read())
        connection.close()
        return found

    def api(self, path, body=None):
        response = self.request(f"/{self.token}/api/{path}", body)
        assert response.status == 200, response.body
        return json.loads(response.body) if response.headers["content-type"] == "application/json" else response.body

    def wait_until_idle(self):
        """Returns the state, once the model has nothing left to do."""

        def idle():
            state = self.api("sync", {})
            return not state["assistant"]["activity"] and not state["assistant"]["jobs"] and state

        return wait_for(idle)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@contextmanager
def chromium():
    program = os.environ.get("REELWRIGHT_TEST_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs Chromium on the PATH, or REELWRIGHT_TEST_BROWSER")
    expect.set_options(timeout=1000 * PATIENCE_SECONDS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_FLAGS) as browser:
        yield browser


@contextmanager
def tab(browser, server, **options):
    """Fails if a script raises, or if the page asks anything of another address."""
    faults = []
    with browser.new_context(viewport={"width": 1440, "height": 860}, **options) as context:
        page = context.new_page()
        own = f"http://127.0.0.1:{server.port}/"
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda one: one.url.removeprefix("blob:").startswith(own) or faults.append(one.url))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.goto(server.url)
        page.locator("main").wait_for()
        yield page
    assert faults == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def saved(page):
    expect(page.locator(".saved")).to_have_attribute("data-state", "saved")


def make_class(page, name):
    press(page, "n")
    page.keyboard.insert_text(name)
    press(page, "Enter")
    expect(page.locator("dialog")).to_have_count(0)
