import uuid

import pytest
from postgres_server import running_server


@pytest.fixture(scope="session")
def server():
    with running_server() as running:
        yield running


@pytest.fixture
def shop(server):
    """The name of a new, empty database."""
    name = f"shop_{uuid.uuid4().hex[:8]}"
    server.run("postgres", f"create database {name}")
    return name
