import re
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
from numpy_encoder import write_pictures
from serve_support import SHOP, json_schema, openapi, until

from cafeboost.serve.options import Options
from cafeboost.serve.routes import reply_schemas
from cafeboost.serve.server import Server

# The address bar's pop-ups and a spare renderer cost more in each new window than most tests do. This list replaces
# Playwright's own, so it also names what that keeps from calling other hosts or from delaying input.
UNUSED_FEATURES = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,"
    "AimEnabled,HttpsUpgrades,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,"
    "PreconnectToSearch"
)


def check_shape(reply):
    """A reply has the keys and the types that OpenAPI promises, and no others."""
    if reply.is_success and reply.headers["content-type"] == "application/json":
        for path, methods in openapi()["paths"].items():
            if re.fullmatch(re.sub(r"\{\w+}", "[^/]+", path), reply.url.path):
                schema = json_schema(methods[reply.request.method.lower()]["responses"][str(reply.status_code)])
                if "$ref" in schema:
                    model = getattr(reply_schemas, schema["$ref"].rpartition("/")[2])
                    parsed = model.model_validate_json(reply.read(), strict=True)
                    assert parsed.model_dump(mode="json", exclude_unset=True) == reply.json()


class Client(httpx.Client):
    """Talks to a server that runs in a thread of this process."""

    def __init__(self, learner, **options):
        self.learner, self.uploads = learner, learner.path.with_name("uploads")
        self.server = Server(learner, Options(self.uploads, **{"port": 0} | options))
        self.thread = threading.Thread(target=self.server.run)
        self.thread.start()
        self.url = f"http://127.0.0.1:{self.server.url.rpartition(':')[2]}"
        super().__init__(base_url=self.url, trust_env=False, verify=False, timeout=30)
        self.event_hooks["response"].append(check_shape)

    def begin_to_stop(self):
        self.close()
        self.server.should_exit = True
        self.server.service.stop()

    def stop(self):
        self.begin_to_stop()
        self.thread.join()

    def change(self, route, **body):
        reply = self.post(f"/v1/{route}", json=body)
        assert (reply.status_code, reply.json()["state"]) == (200, "done"), reply.text
        return reply.json()

    def sorted_inbox(self, photos):
        until(lambda: [self.get("/v1/state").json()["inbox"][key] for key in ("photos", "sorted")] == [photos] * 2)
        return self.get("/v1/inbox").json()

    def kept(self):
        return sorted(path.name[:16] for path in self.uploads.glob("[!.]*"))


@pytest.fixture(scope="module")
def stopping():
    """Uvicorn idles for a fifth of a second as it stops, which the next test need not wait for."""
    yield (threads := [])
    for each in threads:
        each.join()


@pytest.fixture
def serve(device, stopping):
    clients, of_the_device = [], {"token": "s3cret"} if device == "phone behind nginx" else {}

    def start(learner, **options):
        clients.append(Client(learner, **of_the_device | options))
        return clients[-1]

    yield start
    for each in clients:
        each.begin_to_stop()
        stopping.append(each.thread)


@pytest.fixture
def shop(make_frozen, tmp_path):
    return make_frozen("shop", write_pictures(tmp_path / "photos", SHOP, range(12)))


@pytest.fixture
def client(serve, shop):
    return serve(shop)


@pytest.fixture
def gate(monkeypatch):
    """Inside it the encoder waits, on the threads whose names start so, and sets the event that it gives."""
    from numpy_encoder import Projection

    @contextmanager
    def closed(threads):
        reached, opened, encode = threading.Event(), threading.Event(), Projection.encode

        def waiting(self, pixels, taps):
            if threading.current_thread().name.startswith(threads):
                reached.set()
                assert opened.wait(30)
            return encode(self, pixels, taps)

        monkeypatch.setattr(Projection, "encode", waiting)
        try:
            yield reached
        finally:
            opened.set()

    return closed


@pytest.fixture
def nginx(tmp_path):
    """Starts nginx on loopback with the guide's configuration, less TLS and the raised limit, or with `plain` lines."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx") or pytest.skip("nginx is not installed")
    guide = (Path(__file__).parents[2] / "docs/reference/serving.md").read_text(encoding="utf-8")

    def start(client, plain=None):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        block = f"server {{ listen 443 ssl; {plain} }}" if plain else re.search(r"```nginx\n(.*?)```", guide, re.S)[1]
        block = re.sub(r"(ssl_certificate|client_max_body_size).*", "", block)
        block = block.replace("443 ssl", f"127.0.0.1:{port}").replace("http://127.0.0.1:8000", client.url)
        (home := tmp_path / f"nginx-{port}").mkdir()
        places = "".join(f"{each}_temp_path {home};" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        alone = f"daemon off; master_process off; pid {home}/pid; events {{}}"
        (home / "conf").write_text(f"{alone} http {{ access_log off; {places} {block} }}")
        process = running.enter_context(subprocess.Popen([program, "-e", home / "log", "-c", home / "conf"]))
        running.callback(process.terminate)
        until(lambda: (home / "pid").exists() or process.poll())
        return f"http://127.0.0.1:{port}"

    with ExitStack() as running:
        yield start


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream", "--disable-gpu"]
    flags.append(f"--disable-features={UNUSED_FEATURES}")
    if not program:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=flags) as running:
        yield running


@pytest.fixture
def device():
    return "laptop"


@pytest.fixture
def people(request, chromium, device):
    """Gives a person with a tab of her own at each call, and fails if any saw a fault of the page."""
    from page_support import DEVICES, Person

    everyone = []

    def someone():
        context = contexts.enter_context(chromium.new_context(reduced_motion="reduce", **DEVICES[device]))
        everyone.append(Person(context.new_page()))
        if device == "phone behind nginx":
            everyone[-1].proxy = request.getfixturevalue("nginx")
        return everyone[-1]

    with ExitStack() as contexts:
        yield someone
    assert [fault for each in everyone for fault in each.faults] == []


@pytest.fixture
def person(people):
    return people()
