"""Downloads, against a simulated Hub on the loopback interface."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import huggingface_hub
import kindred as kd
import numpy as np
import pytest
from support import save_images, save_pixel_encoder

import encoders

COMMIT = "c0ffee" * 6 + "0123"
EXTRACT_COMMAND = ("extract", "images", "-o", "x.npy", "--encoder")
ENTRY = Path("home/hub/models--lab--model")


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_reply(self, status_code, headers, body=b""):
        hub = self.server.hub
        self.send_response(status_code)
        for name, value in ({"Content-Length": len(body), "Retry-After": 0} | headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            is_limited = self.server is hub.storage and hub.body_limits
            self.wfile.write(body[: hub.body_limits.pop(0) if is_limited else None])

    def send_stored_file(self, body):
        hub = self.server.hub
        body = body[:-1] + b"?" if hub.corrupt else body
        if not (self.headers["Range"] and hub.supports_ranges):
            return self.send_reply(200, {}, body)
        offset = int(self.headers["Range"][6:-1])
        return self.send_reply(206, {"Content-Range": f"bytes {offset}-{len(body) - 1}/{len(body)}"}, body[offset:])

    def do_GET(self):
        hub, name = self.server.hub, self.path.rsplit("/", 1)[1]
        request = SimpleNamespace(is_storage=self.server is hub.storage, path=self.path, method=self.command)
        request.token, request.range = self.headers["Authorization"], self.headers["Range"]
        hub.requests.append(request)
        if hub.replies[self.command]:
            return self.send_reply(*hub.replies[self.command].pop(0))
        if self.path.startswith("/stored/"):
            return self.send_stored_file(hub.files[name])
        _, _, model, _, revision, _ = self.path.split("/")
        if model in hub.redirects:
            return self.send_reply(307, {"Location": f"{hub.redirects[model]}/model/resolve/{revision}/{name}"})
        if model == "gated" and not request.token:
            return self.send_reply(401, {"X-Error-Code": "GatedRepo"})
        if model == "unknown":
            return self.send_reply(401, {"X-Error-Code": "RepoNotFound"})
        if unquote(revision) not in (hub.branch, hub.commit):
            return self.send_reply(404, {"X-Error-Code": "RevisionNotFound"})
        if name not in hub.files:
            return self.send_reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": hub.commit})
        body = hub.files[name]
        if name.endswith(".json"):
            etag = hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()
            return self.send_reply(200, {"ETag": f'W/"{etag}"', "X-Repo-Commit": hub.commit}, body)
        headers = {"X-Linked-Etag": f'"{hashlib.sha256(body).hexdigest()}"', "X-Linked-Size": len(body)}
        location = f"{hub.storage.url}/stored/{name}"
        return self.send_reply(302, headers | {"X-Repo-Commit": hub.commit, "Location": location})

    do_HEAD = do_GET


class SimulatedHub:
    """`replies` has the next responses to each method. `body_limits` truncates the next bodies of `storage`."""

    commit, branch, corrupt, supports_ranges = COMMIT, "main", False, True

    def __init__(self):
        self.requests, self.body_limits, self.replies = [], [], {"HEAD": [], "GET": []}
        self.api, self.storage = (ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
        for server in (self.api, self.storage):
            server.hub, server.url = self, f"http://127.0.0.1:{server.server_port}"
        self.redirects = {"path": "/lab", "relative": "../../..", "absolute": f"{self.api.url}/lab"}
        self.redirects["foreign"] = f"{self.storage.url}/lab"

    def publish(self, directory):
        self.files = {path.name: path.read_bytes() for path in Path(directory).iterdir()}


@pytest.fixture
def hub(kindred, monkeypatch):
    hub = SimulatedHub()
    hub.publish(save_pixel_encoder("encoder", image_size=4))
    for server in (hub.api, hub.storage):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name in list(os.environ):
        if re.match("HF_|HUGGING_?FACE|TRANSFORMERS_|XDG_CACHE|SSL_CERT|CURL_CA", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(kindred.directory / "home"))
    monkeypatch.setenv("HF_ENDPOINT", f"{hub.api.url}/")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    save_images("images", 1)
    yield hub
    for server in (hub.api, hub.storage):
        server.shutdown()
        server.server_close()


def extract_with_variables(name="lab/model", **variables):
    """Extracts through Python. An empty variable counts as unset."""
    with pytest.MonkeyPatch.context() as patch:
        for variable, value in variables.items():
            patch.setenv(variable, value)
        return kd.extract("images", name).to_numpy()


def test_download_fills_hub_cache_and_sends_token_only_to_hub(kindred, hub):
    kindred(*EXTRACT_COMMAND, "lab/model", env={"HF_TOKEN": "secret"})
    assert {(request.is_storage, request.token) for request in hub.requests} == {(False, "Bearer secret"), (True, None)}
    for name, contents in hub.files.items():
        path = huggingface_hub.try_to_load_from_cache("lab/model", name, cache_dir="home/hub")
        assert Path(path).read_bytes() == contents
    absent = huggingface_hub.try_to_load_from_cache("lab/model", "open_clip_config.json", cache_dir="home/hub")
    assert absent is huggingface_hub._CACHED_NO_EXIST
    hub.requests.clear()
    kindred(*EXTRACT_COMMAND, "lab/model")
    extract_with_variables(f"lab/model@{COMMIT}")
    assert not hub.requests


def test_redirects_are_followed_without_leaking_token(hub):
    for model in hub.redirects:
        extract_with_variables(f"lab/{model}", HF_TOKEN="secret")
    assert {(request.is_storage, request.token) for request in hub.requests} == {(False, "Bearer secret"), (True, None)}


@pytest.mark.parametrize("branch", ["refs/pr/7", "v1.0+é"])
def test_revision_is_resolved_once(hub, branch):
    hub.branch = branch
    extract_with_variables(f"lab/model@{branch}")
    assert (ENTRY / "refs" / branch).read_text() == COMMIT
    assert all(COMMIT in request.path for request in hub.requests[1:] if not request.is_storage)


def test_transient_failures_are_retried_up_to_limit(kindred, hub):
    hub.replies = {"HEAD": [(429, {}), (408, {})], "GET": [(code, {}) for code in (429, 500, 502, 503, 504)]}
    with pytest.warns(match="HTTP .*; retry"):
        extract_with_variables()
    assert hub.replies == {"HEAD": [], "GET": []}
    hub.replies["HEAD"] = [(503, {})] * 7
    assert "cannot download" in kindred(*EXTRACT_COMMAND, "lab/other", exit_code=1).stderr
    assert len(hub.replies["HEAD"]) == 1


@pytest.mark.parametrize(
    ("immediate_retry_count", "headers", "expected_delay"),
    [
        (0, {"Retry-After": 3600}, "3600"),
        (0, {"Retry-After": formatdate(time.time() + 10**7, usegmt=True), "RateLimit": '"api";r=9;t=5'}, r"\d{7,8}"),
        (0, {"RateLimit": '"api";r=0;t=900'}, "900"),
        (2, {"Retry-After": None}, "4"),
        (4, {"Retry-After": "soon"}, "8"),
    ],
    ids=["seconds", "date", "quota", "backoff", "max_backoff"],
)
def test_retry_delay_is_reported_and_interruptible(
    release_command, hub, immediate_retry_count, headers, expected_delay
):
    hub.replies["HEAD"] = [(503, {})] * immediate_retry_count + [(429, headers)]
    process = release_command.start(*EXTRACT_COMMAND, "lab/model")
    warning = next(line for line in process.stderr if "HTTP 429" in line)
    process.send_signal(signal.SIGINT)
    assert "interrupted while waiting" in process.communicate()[1]
    assert re.search(f"in {expected_delay} s", warning)


def test_wait_for_another_download_is_interruptible(release_command, hub):
    extract_with_variables()
    shutil.rmtree(ENTRY)
    hub.requests.clear()
    config_lock = next(path for path in Path("home/hub/.locks").rglob("*.lock") if len(path.stem) == 40)
    with config_lock.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = release_command.start(*EXTRACT_COMMAND, "lab/model")
        while process.poll() is None and not (ENTRY / "blobs").exists():
            time.sleep(0.002)
        process.send_signal(signal.SIGINT)
        assert "interrupted while waiting for another" in process.communicate(timeout=60)[1]


def test_progress_resets_retry_count(kindred, hub):
    hub.body_limits = [0, 0, 0, 0, 0, 100] * 3
    kindred(*EXTRACT_COMMAND, "lab/model")
    assert hub.requests[-1].range == "bytes=300-"


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_interrupted_download_resumes(kindred, hub, supports_ranges):
    hub.body_limits = [2000] + [0] * 6
    assert "cannot download" in kindred(*EXTRACT_COMMAND, "lab/model", exit_code=1).stderr
    hub.supports_ranges = supports_ranges
    hub.requests.clear()
    kindred(*EXTRACT_COMMAND, "lab/model")
    ranges = [request.range for request in hub.requests if request.is_storage]
    assert ranges == ["bytes=2000-", None][: 2 - supports_ranges]


def test_restarts_without_progress_are_limited(kindred, hub):
    hub.body_limits, hub.supports_ranges = [2000] * 100, False
    assert "cannot download" in kindred(*EXTRACT_COMMAND, "lab/model", exit_code=1).stderr


def test_corrupt_download_is_discarded(kindred, hub):
    hub.corrupt = True
    assert "checksum" in kindred(*EXTRACT_COMMAND, "lab/model", exit_code=1).stderr
    hub.corrupt = False
    kindred(*EXTRACT_COMMAND, "lab/model")


def test_unavailable_hub_model_reports_remedy(kindred, hub):
    kindred.assert_fails(*EXTRACT_COMMAND, "lab/gated", expected_messages=["gated", "Accept its terms", "HF_TOKEN"])
    kindred.assert_fails(*EXTRACT_COMMAND, "dino", expected_messages=["short names"])
    for name, variables, message in [
        ("lab/unknown", {}, "no such model"),
        ("lab/model@v2", {}, 'no revision "v2"'),
        ("lab/model@../../escape", {}, "nor a Hub name"),
        ("lab/model", {"HF_HUB_OFFLINE": "yes"}, "HF_HUB_OFFLINE enables offline mode"),
        ("lab/model", {"TRANSFORMERS_OFFLINE": "On"}, "TRANSFORMERS_OFFLINE enables offline mode"),
        ("lab/model", {"HF_HUB_ETAG_TIMEOUT": "long"}, "HF_HUB_ETAG_TIMEOUT must be a whole number"),
    ]:
        with pytest.raises(ValueError, match=message):
            extract_with_variables(name, **variables)
    hub.replies["HEAD"] = [(401, {"X-Error-Message": 'User Access Token "laptop" is expired'})]
    with pytest.raises(ValueError, match='HF_TOKEN is invalid or has expired.*\n.*"laptop" is expired'):
        extract_with_variables(HF_TOKEN="old")
    hub.commit = "../../escape"
    kindred.assert_fails(*EXTRACT_COMMAND, "lab/model", expected_messages=["no valid commit"])


def test_variables_have_priorities_of_huggingface_hub(hub):
    Path("home").mkdir()
    Path("home/token").write_text("saved\n")
    Path("other-token").write_text("other")
    variables = {
        "HOME": str(Path.cwd()),
        "HF_HOME": "",
        "PART": "x",
        "HF_HUB_OFFLINE": "0",
        "TRANSFORMERS_OFFLINE": "1",
    }
    for added_variables, cache_directory, token in [
        ({}, ".cache/huggingface/hub", None),
        ({"XDG_CACHE_HOME": "~/xdg"}, "xdg/huggingface/hub", None),
        ({"HF_HOME": "~/home"}, "home/hub", "saved"),
        ({"HUGGINGFACE_HUB_CACHE": "$HOME/${PART}/$UNSET", "HF_TOKEN_PATH": "~/other-token"}, "x/$UNSET", "other"),
        ({"HF_HUB_CACHE": "a", "HUGGING_FACE_HUB_TOKEN": "legacy"}, "a", "legacy"),
        ({"HF_HUB_CACHE": "b", "HF_TOKEN": " current\n"}, "b", "current"),
        ({"HF_HUB_CACHE": "c", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "True"}, "c", None),
    ]:
        variables |= added_variables
        hub.requests.clear()
        extract_with_variables(**variables)
        assert Path(cache_directory, ENTRY.name).is_dir()
        assert hub.requests[0].token == (token and f"Bearer {token}")


def test_certificate_variables_are_trusted(hub):
    Path("certificates").mkdir()
    for name in ("certificates/hub.pem", "unrelated.pem"):
        options = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
        command = f"openssl req -x509 {options} -subj /CN={Path(name).stem} -out {name} -keyout {Path(name).stem}.key"
        subprocess.run(command.split(), check=True, capture_output=True)
    subprocess.run(["openssl", "rehash", "certificates"], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificates/hub.pem", "hub.key")
    accept_connection = hub.api.get_request

    def accept_tls_connection():
        connection, address = accept_connection()
        return context.wrap_socket(connection, server_side=True), address

    hub.api.get_request = accept_tls_connection
    variables = {"HF_ENDPOINT": hub.api.url.replace("http", "https")}
    variables |= {"SSL_CERT_FILE": "unrelated.pem", "CURL_CA_BUNDLE": "unrelated.pem"}
    with pytest.raises(OSError, match="SSL_CERT_FILE sets the trusted"):
        extract_with_variables(**variables)
    for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"):
        path = "certificates" if name == "SSL_CERT_DIR" else "certificates/hub.pem"
        extract_with_variables(**variables | {name: path, "HF_HOME": name})


def test_processor_config_has_priority_in_any_cache(kindred, hub):
    encoders.save_google_vit("vit")
    processor = json.loads(Path("vit/preprocessor_config.json").read_text())
    expected = extract_with_variables("vit")
    Path("vit/processor_config.json").write_text('{"processor_class": "ViTProcessor"}')
    assert np.array_equal(extract_with_variables("vit"), expected)
    Path("vit/processor_config.json").write_text(json.dumps({"image_processor": processor}))
    Path("vit/preprocessor_config.json").write_text(json.dumps(processor | {"image_mean": [0.1] * 3}))
    hub.publish("vit")
    shutil.copytree("vit", ENTRY / "snapshots" / COMMIT, ignore=shutil.ignore_patterns("processor_config.json"))
    name = f"lab/model@{COMMIT}"
    with pytest.warns(match="does not record whether .* offline mode"):
        assert not np.array_equal(extract_with_variables(name, HF_HUB_OFFLINE="1"), expected)
    hub.replies["HEAD"] = [(401, {})]
    assert "does not record whether" in kindred(*EXTRACT_COMMAND, name).stderr
    hub.replies["HEAD"] = [(429, {})]
    with pytest.warns(match="HTTP 429"):
        assert np.array_equal(extract_with_variables(name), expected)
    assert "does not record" not in kindred(*EXTRACT_COMMAND, name, env={"HF_HUB_OFFLINE": "1"}).stderr
