import shlex
from contextlib import suppress
from urllib.parse import unquote

import pytest

from gdfm.data_contracts.support.passwords import split_passwords, without_password
from gdfm.pipelines.cli import main

PASSWORDS = [
    "secret",
    "p%40ss",
    "a@b",
    "a/b",
    "a#b",
    "a?b",
    "a:b",
    "a&b",
    "12/ab",
    "it's",
    "a@b/c#d",
]


@pytest.mark.parametrize("password", [*PASSWORDS, "two words", "a@b c@d", ""])
def test_a_password_before_the_host_is_taken_out(password):
    url = f"postgresql://ann:{password}@db:5432/shop?sslmode=require#public.orders"
    assert without_password(url) == "postgresql://ann@db:5432/shop?sslmode=require#public.orders"
    assert split_passwords(url)[1].get("password", "") == unquote(password)


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize(
    ("query", "left"),
    [
        ("?password={}", ""),
        ("?password={}&user=ann", "?user=ann"),
        ("?user=ann&password={}", "?user=ann"),
        ("?user=ann&password={0}&sslpassword={0}&port=1", "?user=ann&port=1"),
    ],
)
def test_a_password_among_the_parameters_is_taken_out(password, query, left):
    url = f"postgres://db:5432/shop{query.format(password)}#orders"
    assert without_password(url) == f"postgres://db:5432/shop{left}#orders"


@pytest.mark.parametrize("url", ["postgresql:/ann{}@db/shop#t", "postgres+x:/ann{}@db:1/shop"])
def test_a_url_that_was_made_a_path_loses_its_password_too(url):
    assert (
        without_password(f"{url.format(':a@b')} is no folder") == f"{url.format('')} is no folder"
    )


def test_the_rest_of_a_command_stays():
    def command(first, second):
        urls = [f"postgresql://ann{first}@db/shop#clicks", f"postgresql://db/shop{second}#orders"]
        return shlex.join(["gdfm", "append", "data", *urls, "--out", "me@home"])

    assert without_password(command(":a@b", "?password=c")) == command("", "")


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://ann@db:5432/shop#orders",
        "postgresql://db:5432/shop#orders failed; write to ann@example.com",
        "postgresql://db:5432/shop?user=ann@azure#orders",
        "postgresql://[::1]:5432/shop",
        "s3://bucket/12:00@utc.csv",
        "logs/a:b@c.csv",
    ],
)
def test_a_text_without_a_password_stays(text):
    assert without_password(text) == text


@pytest.mark.parametrize("command", ["append {} data", "status {}", "status data --bad {}"])
def test_a_url_in_the_wrong_place_is_quoted_without_its_password(command, capsys):
    with suppress(SystemExit):
        main(command.format("postgresql://ann:s3cret@127.0.0.1:1/shop#orders").split())
    error = capsys.readouterr().err
    assert "ann@127.0.0.1" in error and "s3cret" not in error
