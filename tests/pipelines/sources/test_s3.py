"""S3's settings, retries and listings, against moto behind a proxy that counts and fails requests.

Every request goes to loopback: each test names an endpoint, and Amazon's region lookup is replaced.
"""

import itertools
import logging
import os
import re
import subprocess
import sys
import threading
import uuid
import zipfile
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import boto3
import polars as pl
import pytest
from deltalake import write_deltalake
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer
from pyarrow import fs

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import preprocess
from gdfm.pipelines.sources.finding import find_sources
from gdfm.pipelines.sources.s3_settings import settings_for
from gdfm.pipelines.sources.storage import storage_of

from plain_log import SPEC, clicks, counts, save

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


@dataclass
class Request:
    method: str
    path: str
    query: dict
    authorization: str


class Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        url = urlsplit(self.path)
        signature = self.headers.get("Authorization", "")
        request = Request(self.command, url.path, parse_qs(url.query), signature)
        self.server.requests.append(request)
        if (fault := self.server.fault(request)) == "hang up":
            return
        moto = HTTPConnection("127.0.0.1", self.server.moto_port)
        moto.request(self.command, self.path, headers=dict(self.headers))
        response = moto.getresponse()
        status, headers, body = response.status, response.getheaders(), response.read()
        moto.close()
        self.server.objects_listed += body.count(b"<Contents>")
        if fault in (500, 503):
            status, headers, body = fault, [("Content-Length", str(len(SLOW_DOWN)))], SLOW_DOWN
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(
                body[: len(body) // 2] if fault == "cut off" and status < 300 else body
            )

    do_GET = do_HEAD = do_PUT = forward


class Proxy(ThreadingHTTPServer):
    def __init__(self, moto_port):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.moto_port, self.endpoint = moto_port, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.objects_listed, self.fault = [], 0, lambda request: None
        self.bucket = uuid.uuid4().hex
        self.url = f"s3://{self.bucket}"

    def upload(self, folder):
        """Put a folder's files at the top of the bucket, past HTTP for speed."""
        backend = s3_backends["123456789012"]["aws"]
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            backend.put_object(self.bucket, str(path.relative_to(folder)), path.read_bytes())

    def signers(self):
        """Return the key and the region with which the requests were signed."""
        found = (
            re.search(r"Credential=(\w+)/\d+/([\w-]+)/", r.authorization) for r in self.requests
        )
        return {match and match.groups() for match in found}


@pytest.fixture(scope="module")
def moto_port():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield server.get_host_and_port()[1]
    server.stop()


@pytest.fixture(autouse=True)
def s3(moto_port, monkeypatch, tmp_path):
    monkeypatch.setattr(fs, "resolve_s3_region", lambda bucket: pytest.fail("Amazon was asked"))
    for name in [name for name in os.environ if name.upper().startswith("AWS_")]:
        monkeypatch.delenv(name)
    with Proxy(moto_port) as proxy:
        settings = {
            "AWS_ENDPOINT_URL": proxy.endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_CONFIG_FILE": str(tmp_path / "config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials"),
            "AWS_EC2_METADATA_DISABLED": "true",
            # deltalake's own search for credentials does not heed the one above.
            "AWS_METADATA_ENDPOINT": proxy.endpoint,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": proxy.endpoint,
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        direct = boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{moto_port}")
        direct.create_bucket(Bucket=proxy.bucket)
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield proxy
        proxy.shutdown()


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")
    return folder


def found(root, raw, **options):
    result = find_sources(f"{root}/{raw}", **options)
    names = [source.name for source in result.sources], result.unread
    return [[name.removeprefix(f"{root}/") for name in some] for some in names]


@pytest.fixture
def delta(s3, tmp_path):
    write_deltalake(tmp_path / "up" / "table", clicks(), partition_by="country")
    s3.upload(tmp_path / "up")
    return f"{s3.url}/table"


def test_amazon_s_answer_about_a_bucket_beats_the_region_that_is_set(monkeypatch):
    """The lookup is a stand-in, and no request is made."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_REGION", "us-west-1")
    monkeypatch.setattr(fs, "resolve_s3_region", {"logs": "eu-north-1"}.get)
    settings = settings_for("logs")
    assert settings.file_system().region == settings.delta_options()["aws_region"] == "eu-north-1"


def test_a_delta_table_over_plain_http_by_s3_s_own_endpoint(s3, delta, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"{s3.endpoint}/")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{s3.endpoint}/another-service")
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-1")
    assert len(find_sources(delta).sources) == 3
    assert s3.signers() == {("test", "eu-west-3")}


def test_a_profile_gives_the_endpoint_the_region_and_the_keys(s3, delta, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        f"[default]\nregion = us-west-1\nendpoint_url = {s3.endpoint}/general\n"
        f"[profile lake]\nregion = ap-south-1\nendpoint_url = {s3.endpoint}/any\nservices = own\n"
        f"[services own]\ns3 =\n  endpoint_url = {s3.endpoint}\n"
    )
    (tmp_path / "credentials").write_text(
        "[lake]\naws_access_key_id = lake\naws_secret_access_key = test\n"
    )
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert settings_for(s3.bucket).endpoint == f"{s3.endpoint}/general"
    monkeypatch.setenv("AWS_PROFILE", "lake")
    assert settings_for(s3.bucket).endpoint == s3.endpoint
    # Arrow reads the profiles once in a process.
    script = (
        "from pyarrow import fs; fs.resolve_s3_region = None\n"
        "from gdfm.pipelines.sources.finding import find_sources\n"
        f"assert len(find_sources({delta!r}).sources) == 3"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
    assert s3.signers() == {("lake", "ap-south-1")}


def test_bad_settings_are_named(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "0")
    with pytest.raises(GdfmError, match=r"AWS_MAX_ATTEMPTS .* not '0'"):
        find_sources(s3.url)
    (tmp_path / "config").write_text("region = eu-west-1")
    with pytest.raises(GdfmError, match="config is no AWS config file"):
        find_sources(s3.url)


def test_each_request_may_fail_four_times_in_any_way(s3, tmp_path):
    log = clicks()
    write_deltalake(tmp_path / "up" / "table", log[:500])
    save(log[500:1_000], tmp_path / "up" / "plain" / "a.csv")
    with zipfile.ZipFile(tmp_path / "up" / "plain" / "b.zip", "w") as archive:
        archive.write(save(log[1_000:], tmp_path / "b.csv"), "b.csv")
    s3.upload(tmp_path / "up")
    faults = {}

    def fault(request):
        ways = [503, "hang up", 500, "cut off" if "list-type" not in request.query else 503]
        ways = ways if request.method == "GET" else [503]
        return next(faults.setdefault((request.method, request.path), iter(ways)), None)

    s3.fault = fault
    raw = [f"{s3.url}/table", f"{s3.url}/plain"]
    assert counts(preprocess(SPEC, raw, tmp_path / "data")) == (1_500, 300)
    assert len(faults) > 6 and not any(map(list, faults.values()))


@pytest.mark.parametrize(("size", "reads"), [(1_000, 60), (1, 1)])
def test_a_long_load_and_a_tiny_file_are_retried_too(s3, tmp_path, size, reads):
    (touch(tmp_path / "up", ["a.csv"]) / "a.csv").write_text("x" * size)
    s3.upload(tmp_path / "up")
    [source] = find_sources(s3.url).sources
    faults = itertools.cycle([503, None])
    s3.fault = lambda request: next(faults)
    for _ in range(reads):
        with source.open() as file:
            assert file.read() == b"x" * size


def test_a_download_that_keeps_failing_is_named(s3, tmp_path, monkeypatch):
    save(clicks(), tmp_path / "up" / "a.csv")
    s3.upload(tmp_path / "up")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "3")
    s3.fault = lambda request: 503 if request.method == "GET" else None
    with pytest.raises(GdfmError, match=r"a.csv cannot be read \(.*during GetObject"):
        preprocess(SPEC, f"{s3.url}/a.csv", tmp_path / "data")
    assert [request.method for request in s3.requests].count("GET") == 3


def test_a_delta_log_that_keeps_failing_is_named(s3, delta, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    s3.fault = lambda request: 503 if request.path.endswith(".json") else None
    with pytest.raises(GdfmError, match=r"Delta table that cannot be read .*after 1 retries.*503"):
        find_sources(delta)


def test_a_bucket_gives_what_a_disk_does(s3, tmp_path):
    days = [f"logs/day={day:02}/hour={hour}/0.csv" for day in range(12) for hour in (1, 2)]
    others = ["a.csv", "_SUCCESS", "notes.md", "old/b.csv", "old/day=1/c.csv", "_temporary/d.csv"]
    disk = touch(tmp_path / "up", [*days, *(f"logs/{name}" for name in others), "logs2/e.csv"])
    s3.upload(disk)
    globs = ["*", "**", "**/*.csv", "*/*/0.csv", "day=0[1-3]", "day=*/hour=1/*", "o?d/**", "*.csv"]
    for raw in ["logs", "logs/a.csv", "l*/*.csv", "**/hour=2", *(f"logs/{g}" for g in globs)]:
        for subfolders in (False, True):
            options = {"subfolders": subfolders}
            assert found(s3.url, raw, **options) == found(disk, raw, **options), raw


@pytest.mark.parametrize("raw", ["logs", "logs/*", "logs/**/*.parquet", "logs/*/*/*.parquet"])
def test_many_folders_take_few_requests(s3, tmp_path, raw):
    names = [f"logs/day={day:02}/hour={hour}/0.parquet" for day in range(60) for hour in range(4)]
    s3.upload(touch(tmp_path / "up", [*names, "other/a.csv"]))
    assert found(s3.url, raw) == [names, []]
    assert len(s3.requests) <= 12 and s3.objects_listed == len(names)


def test_a_delta_table_s_files_are_not_asked_about_one_by_one(s3, tmp_path):
    write_deltalake(tmp_path / "up" / "t", pl.DataFrame({"a": range(60), "b": 1}), partition_by="a")
    s3.upload(tmp_path / "up")
    assert len(find_sources(f"{s3.url}/t").sources) == 60
    assert len(s3.requests) <= 12


@pytest.mark.parametrize(
    ("raw", "matches"),
    [("*.csv", 1), ("day=0[12]/*/*.csv", 6), ("day=1?", 30), ("day=*/hour=1/*.csv", 30)],
)
def test_a_narrow_glob_lists_only_what_it_matches(s3, tmp_path, raw, matches):
    names = [f"day={day:02}/hour={hour}/0.csv" for day in range(30) for hour in range(3)]
    s3.upload(touch(tmp_path / "up", [*names, "top.csv"]))
    assert len(found(s3.url, raw)[0]) == matches
    assert s3.objects_listed <= matches + 1


def test_a_file_that_is_newer_than_the_listing_is_found(s3, tmp_path):
    s3.upload(touch(tmp_path / "up", ["t/a.csv"]))
    bucket, folder = storage_of(f"{s3.url}/t")
    assert bucket.children(folder) == [f"{folder}/a.csv"]
    s3.upload(touch(tmp_path / "up", ["t/b.csv"]))
    assert bucket.source(f"{folder}/b.csv").size == 1
