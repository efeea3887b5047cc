"""`gdfm serve` as a process of its own, on loopback. Logs are simulated."""

import json
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

import polars as pl
import pytest
from live_shop import SPEC, Shop, hour_of_log

from gdfm.pipelines import Predictor, forget, predict, rollback
from gdfm.pipelines.serving.protocol import MOST_BYTES, MOST_ROWS, as_predictions

from helpers import user_environment, write_lines

pytestmark = pytest.mark.slow

JSON = {"Content-Type": "application/json"}
CLICKS = hour_of_log(13)[0]
CLICK = CLICKS.row(-1, named=True)


class Server:
    def __init__(self, process):
        self.process = process
        self.port = int(re.search(r"http://127\.0\.0\.1:(\d+)", process.stdout.readline())[1])

    def connect(self):
        return HTTPConnection("127.0.0.1", self.port, timeout=60)

    def ask(self, method, path, body=None, headers=JSON):
        connection = self.connect()
        connection.request(method, path, body, headers)
        with connection.getresponse() as response:
            answer = response.status, json.loads(response.read())
        connection.close()
        return answer

    def post(self, content):
        body = content if isinstance(content, bytes) else json.dumps(content)
        return self.ask("POST", "/invocations", body)

    def score(self, *clicks):
        status, answer = self.post({"dataframe_records": clicks})
        assert status == 200, answer
        return answer


@contextmanager
def serving(folder, *words):
    with subprocess.Popen(
        ["gdfm", "serve", *map(str, words), "--port", "0"],
        env=user_environment(folder),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("live")).start(SPEC | {"history": ["user"]})


@pytest.fixture(scope="module")
def server(shop):
    with serving(shop.folder, shop.models) as server:
        yield server
        server.process.send_signal(signal.SIGINT)
        assert server.process.communicate(timeout=60) == ("", "")
        assert server.process.returncode == 0


def test_scores_equal_those_of_predict(server, shop, tmp_path):
    predict(shop.models, CLICKS, tmp_path / "p.parquet")
    expected = pl.read_parquet(tmp_path / "p.parquet").drop("line").to_dicts()
    answer = server.score(*CLICKS.to_dicts())
    assert answer["predictions"] == expected and answer["model_version"] == 1
    assert server.score(CLICK)["predictions"] == expected[-1:]
    split = CLICKS.to_pandas().to_dict("split")
    assert server.post({"dataframe_split": split, "params": {}}) == (200, answer)
    assert server.post(b"\xef\xbb\xbf" + json.dumps({"dataframe_split": split}).encode())[0] == 200
    assert server.score()["predictions"] == []
    assert server.score(CLICK | {"price": f"${CLICK['price']}"})["predictions"] == expected[-1:]
    assert server.ask("GET", "/ping") == server.ask("GET", "/health")
    assert server.ask("GET", "/ping")[1]["model_version"] == 1
    assert [server.ask("GET", path)[0] for path in ("/docs", "/invocations")] == [404, 405]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("price", text) for text in ('"cheap"', '"1,234"', "NaN", "-Infinity", "1e999", "true")),
        *(("price", text) for text in ("9" * 400, '{"net": 3}', "[1, 2]", "[" * 30 + "]" * 30)),
        *(("at", text) for text in ("null", '"noon"', "-5", "1e30", "9" * 30, '{"s": 1}')),
        *(("user", text) for text in ('"2.385E+16"', '{"id": 1}')),
    ],
)
def test_a_bad_row_is_named_with_its_field(server, field, value):
    body = json.dumps({"dataframe_records": [CLICK, CLICK, CLICK | {field: "?"}, CLICK]})
    status, answer = server.post(body.replace('"?"', value).encode())
    assert (status, answer["error_code"]) == (400, "BAD_REQUEST")
    assert "index 2" in answer["message"] and re.search(rf"\b{field} (is|holds)", answer["message"])


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (b"", "JSON"),
        (b'{"dataframe_records": [', "JSON"),
        (b'{"dataframe_records": [{"site": "\xff"}]}', "JSON"),
        (b'{"dataframe_records": [{"site": "\\ud800"}]}', "JSON"),
        pytest.param(b"[" * 100_000, "JSON", id="deep"),
        pytest.param(b'{"dataframe_records": [{"at": %s}]}' % (b"9" * 9_000), "JSON", id="long"),
        ([CLICK], "dataframe_records"),
        ({"instances": [CLICK]}, "dataframe_records"),
        ({"dataframe_records": [], "dataframe_split": {}}, "either"),
        ({"dataframe_records": CLICK}, "must be a list"),
        ({"dataframe_records": [CLICK, 7]}, "index 1"),
        ({"dataframe_records": [{}]}, "no 'at'.*index 0"),
        ({"dataframe_records": [{"at": CLICK["at"], "site": "s1", "price": 1}]}, "no 'user'"),
        ({"dataframe_records": [CLICK | {f"f{n}": 1 for n in range(1_000)}]}, "limit is 1,000"),
        ({"dataframe_split": {"data": [[1]]}}, "columns"),
        ({"dataframe_split": {"columns": ["a", "a"], "data": []}}, "one name"),
        ({"dataframe_split": {"columns": ["a"], "data": [[1], [1, 2]]}}, "index 1"),
    ],
)
def test_a_bad_body_is_refused(server, body, says):
    status, answer = server.post(body)
    assert status == 400 and re.search(says, answer["message"]), answer


def test_only_json_is_taken(server):
    body = json.dumps({"dataframe_records": [CLICK]})
    kinds = ("text/csv", "application/x-www-form-urlencoded", "Application/JSON; charset=utf-8")
    answers = [server.ask("POST", "/invocations", body, {"Content-Type": kind}) for kind in kinds]
    assert [status for status, _ in answers] == [415, 415, 200]


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_large_body_is_refused_before_it_ends(server, is_chunked):
    connection, size = server.connect(), MOST_BYTES + 1
    connection.putrequest("POST", "/invocations")
    connection.putheader("Content-Type", "application/json")
    if is_chunked:
        connection.putheader("Transfer-Encoding", "chunked")
        connection.endheaders(b"%x\r\n%s\r\n" % (size, b" " * size))
    else:
        connection.putheader("Content-Length", size)
        connection.endheaders()
    response = connection.getresponse()
    assert response.status == 413 and b"16 MiB" in response.read()
    connection.close()


def test_a_client_that_sends_all_of_too_much_hears_why(server):
    assert server.post(b" " * 2 * MOST_BYTES)[0] == 413
    assert server.post({"dataframe_records": [{}] * (MOST_ROWS + 1)})[0] == 413


def test_pings_are_answered_during_a_large_request(server):
    connection = server.connect()
    connection.request(
        "POST", "/invocations", json.dumps({"dataframe_records": [CLICK] * MOST_ROWS}), JSON
    )
    with ThreadPoolExecutor(1) as pool:
        large, pings = pool.submit(connection.getresponse), 0
        while not large.done():
            pings += server.ask("GET", "/ping")[0] == 200
    assert len(json.load(large.result())["predictions"]) == MOST_ROWS and pings > 3
    connection.close()


def test_it_follows_publishing_rollback_and_forgetting_without_dropping_a_request(shop, tmp_path):
    shop, done = Shop(shutil.copytree(shop.folder, tmp_path / "shop")), threading.Event()

    def p_of(answer):
        return answer["predictions"][0]["p"]

    def keep_asking():
        heard = set()
        while not done.wait(0.01):
            heard.add(((answer := server.score(CLICK))["model_version"], p_of(answer)))
        return heard

    def reach(version):
        wait_until(lambda: server.score(CLICK)["model_version"] == version)

    with serving(tmp_path, shop.models) as server, ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(keep_asking) for _ in range(2)]
        try:
            shop.log([14])
            shop.refresh()
            reach(2)
            rollback(shop.models)
            reach(1)
            write_lines(shop.models / "model.pt", ["damaged"])
            next(line for line in server.process.stderr if "earlier model stays" in line)
            assert server.score(CLICK)["model_version"] == 1
            rollback(shop.models, to=2)
            reach(2)
        finally:
            done.set()
        # A kept version finds the dataset as the one at the top does.
        kept = {n: Predictor(shop.models / "versions" / f"{n:06}") for n in (1, 2)}
        expected = {(n, model.score([CLICK])["p"][0]) for n, model in kept.items()}
        assert {heard for client in clients for heard in client.result()} == expected

        # Only the dataset changes here, so that what differs is history.
        later = CLICK | {"at": CLICK["at"] + 3 * 3_600}
        before = server.score(later)
        forget(shop.data, column="user", values=write_lines(tmp_path / "ids", [CLICK["user"]]))
        wait_until(lambda: p_of(server.score(later)) != p_of(before))
        assert p_of(server.score(later)) == Predictor(shop.models).score([later])["p"][0]

        shop.data.rename(tmp_path / "moved")
        next(line for line in server.process.stderr if "in memory stays in use" in line)
        assert server.score(later)["history_until_s"] == before["history_until_s"]
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_what_keeps_it_from_starting_is_named(shop, gdfm, tmp_path):
    def error_of(*words):
        status, out, error = gdfm("serve", *words)
        assert (status, out) == (1, "")
        return error

    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "another --port" in error_of(shop.models, "--port", busy.getsockname()[1])
    assert "another --port" in error_of(shop.models, "--port", 70_000)
    assert "holds no model.pt" in error_of(shop.data, "--port", 0)
    alone = shutil.copytree(shop.models, tmp_path / "models")
    assert "Give its dataset with --data." in error_of(alone, "--port", 0)
    assert "not a prepared dataset" in error_of(alone, "--port", 0, "--data", tmp_path)


def test_an_unnested_list_s_scores_stay_with_their_row():
    scores = pl.DataFrame({"index": [0, 2, 2], "p": [0.5, 0.25, 0.75]})
    assert as_predictions(scores, 3) == [{"p": [0.5]}, {"p": None}, {"p": [0.25, 0.75]}]
