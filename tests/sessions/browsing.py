"""Debian's Chromium, on the example host's page, with both sites behind the documented nginx."""

import io
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlencode

import pytest
from PIL import Image, ImageChops
from playwright.sync_api import expect, sync_playwright

import guest
from host import Placement
from rig import CHECKOUT
from sessions import FIXTURE, Session
from worker import call, check, until

__all__ = ["browser", "proxied_site", "site", "visit"]

EXAMPLES = CHECKOUT / "packaging/examples"
VIEWPORT = {"width": 1400, "height": 860}
PATIENCE_MILLISECONDS = 90_000
expect.set_options(timeout=PATIENCE_MILLISECONDS)


def two_free_ports():
    """The first of two neighbours, below those that any outgoing connection may be given."""
    for port in range(20000 + os.getpid() % 10000, 32767):
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 1)),
        ):
            return port


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-quic", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@dataclass
class ProxiedSite:
    url: str
    proxy: subprocess.Popen

    @contextmanager
    def outage(self):
        """As when a network drops, nothing passes and no connection is closed."""
        self.proxy.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.proxy.send_signal(signal.SIGCONT)


@pytest.fixture
def site(proxied_site):
    """The example host's address."""
    return proxied_site.url


@pytest.fixture(scope="module")
def proxied_site(demo, tmp_path_factory):
    """Chromium takes every name below localhost for loopback."""
    folder, tls = tmp_path_factory.mktemp("site"), two_free_ports()
    plain = tls + 1
    new_key = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=fixture -keyout key -out crt"
    check(*new_key.split(), cwd=folder)
    manual = (CHECKOUT / "docs/embedding.md").read_text()
    server, settings = (
        re.search(rf"```{it}\n(.*?)```", manual, re.S)[1] for it in ("nginx", "toml")
    )
    server = server.replace("443", f"127.0.0.1:{tls}").replace("8460", str(demo.port))
    server = re.sub(r"/etc/\S+\.(crt|key)", rf"{folder}/\1", server)
    host_server = server.replace("/sessions/", "/").replace(str(demo.port), str(plain))
    temporary = "".join(
        f"{it}_temp_path {it};" for it in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temporary}"
        + server.replace("worker.example", "worker.localhost")
        + host_server.replace("worker.example", "app.localhost stranger.localhost")
        + "}"
    )
    settings = settings.replace(".example", f".localhost:{tls}")
    packages = [EXAMPLES / "veusz", EXAMPLES / "mypaint", FIXTURE]
    with (
        guest.configured(
            lambda old: re.sub(r"embedding_origins.*", settings.partition("\n")[2], old)
        ),
        running(
            os.environ["STILLMADE_NGINX"], "-p", folder, "-c", "nginx.conf", "-e", "stderr"
        ) as proxy,
        running(
            sys.executable,
            EXAMPLES / "host/serve",
            "--port",
            plain,
            "--token-seconds=20",
            *packages,
            stdout=subprocess.PIPE,
        ) as host,
    ):
        key = host.stdout.readline().strip().partition("#")[2]
        until(lambda: answers(tls))
        yield ProxiedSite(f"https://app.localhost:{tls}/#{key}", proxy)


def new_context(browser, **options):
    context = browser.new_context(ignore_https_errors=True, **options)
    context.set_default_timeout(PATIENCE_MILLISECONDS)
    return context


@pytest.fixture
def visit(browser):
    """Each visit has a browser context of its own, as another person would."""
    visitors = []

    def visit(url, block, actor="first editor", platform=None):
        context = new_context(browser, viewport=VIEWPORT)
        if platform:
            context.add_init_script(
                f"Object.defineProperty(navigator, 'platform', {{value: '{platform}'}})"
            )
        visitors.append(Visitor(context.new_page(), block))
        visitors[-1].page.goto(url.replace("#", f"?{urlencode({'block': block, 'actor': actor})}#"))
        return visitors[-1]

    yield visit
    for visitor in visitors:
        visitor.page.context.close()
        assert visitor.errors == []
    for placement in call("ListPlacements", project="Example host")["placements"]:
        call("DeletePlacement", project="Example host", placement=placement["placement"])


class Visitor:
    def __init__(self, page, block):
        self.page, self.mouse, self.keyboard, self.errors = page, page.mouse, page.keyboard, []
        self.frame, self.place = page.frame_locator("iframe"), Placement("Example host", block)
        page.on("pageerror", lambda error: self.errors.append(error))

    @property
    def session(self):
        listed = call("ListSessions", project=self.place.project)["sessions"]
        (id,) = (it["session"] for it in listed if it["placement"] == self.place.placement)
        return Session(self.place, id)

    def sees(self, id, text):
        expect(self.frame.locator(f"#{id}")).to_contain_text(text)
        expect(self.frame.locator(f"#{id}")).to_be_visible()
        return self

    def ready(self, editor="You are editing"):
        self.sees("editor", editor)
        expect(self.frame.locator("#curtain")).to_be_hidden()
        return self

    def seconds_until_it_sees(self, id, text):
        """Playwright's own waits look only twice a second."""
        start, part = time.monotonic(), self.frame.locator(f"#{id}")
        until(lambda: text in part.text_content() and part.is_visible())
        return time.monotonic() - start

    def button(self, name):
        return self.frame.get_by_role("button", name=name, exact=True)

    def press(self, button):
        self.button(button).click()

    def screen(self):
        return decoded(self.frame.locator("canvas").screenshot())

    def differs_from(self, before):
        """By more than a caret, as when a dialog opens or closes."""
        return sum(ImageChops.difference(before, self.screen()).convert("L").histogram()[4:]) > 6000

    def settled(self):
        """An application that is still working has not drawn all that the last action does."""
        used = f"grep ^usage_usec {guest.SESSION_SLICE}/cpu.stat"

        def is_idle():
            _, before, _, after = guest.shell(f"{used}; sleep 0.2; {used}").split()
            return int(after) - int(before) < 60_000

        until(is_idle)
        return self.screen()

    def changes(self, action):
        before = self.settled()
        action()
        until(lambda: self.differs_from(before))
        self.settled()

    def click(self, x, y):
        self.changes(lambda: self.mouse.click(x, y))

    def drag(self, *points):
        self.mouse.move(*points[0])
        self.mouse.down()
        for point in points[1:]:
            self.mouse.move(*point, steps=20)
        self.mouse.up()


def decoded(png):
    return Image.open(io.BytesIO(png)).convert("RGB")


def count(image, colour):
    """The pixels in which red, green or blue is far above the other two."""
    bands = dict(zip(("red", "green", "blue"), image.split(), strict=True))
    lead = ImageChops.subtract(bands.pop(colour), ImageChops.lighter(*bands.values()))
    return sum(lead.histogram()[70:])
