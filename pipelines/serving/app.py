"""The routes of `gdfm serve`, which are those of MLflow's scoring server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from gdfm.data_contracts.support.errors import GdfmError
from gdfm.pipelines.serving.following import FollowedModel, Loaded
from gdfm.pipelines.serving.past import DatasetError
from gdfm.pipelines.serving.protocol import MOST_BYTES, TooLargeError, as_predictions, read_rows

_JSON, _THREADS = "application/json", 8
_STATUSES: dict[type[Exception], int] = {TooLargeError: 413, DatasetError: 503}


def make_app(model: FollowedModel) -> FastAPI:
    app = FastAPI(openapi_url=None)  # FastAPI's own pages load scripts from other hosts
    scorers = ThreadPoolExecutor(_THREADS)  # so that others are answered during a large request

    async def ping(_: Request) -> Response:
        return _response(_description(model.in_use))

    async def invocations(request: Request) -> Response:
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON:
            return _refusal(415, f"Send JSON, with the header Content-Type: {_JSON}.")
        try:
            body = await _read_body(request)
            return await asyncio.wrap_future(scorers.submit(_answer, model.in_use, body))
        except GdfmError as error:
            return _refusal(_STATUSES.get(type(error), 400), str(error))
        except ClientDisconnect:
            return _refusal(400, "The body is cut off.")

    @app.exception_handler(HTTPException)
    async def unknown_route(_: Request, error: HTTPException) -> Response:
        refusal = _refusal(error.status_code, "Use POST /invocations, or GET /ping.")
        refusal.headers.update(error.headers or {})
        return refusal

    app.add_route("/invocations", invocations, ["POST"])
    app.add_route("/ping", ping)
    app.add_route("/health", ping)
    return app


async def _read_body(request: Request) -> bytes:
    """Return the body, and stop reading once it is known to be past the limit."""
    chunks, size = [], 0
    _check_size(int(request.headers.get("content-length", 0)))
    async for chunk in request.stream():
        _check_size(size := size + len(chunk))
        chunks.append(chunk)
    return b"".join(chunks)


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise TooLargeError(f"The body is past the limit of {MOST_BYTES // 2**20} MiB. Split it.")


def _answer(loaded: Loaded, body: bytes) -> Response:
    rows, description = read_rows(body), _description(loaded)
    predictions = as_predictions(loaded.scorer.score(rows), len(rows)) if rows else []
    return _response({"predictions": predictions} | description)


def _description(loaded: Loaded) -> dict[str, Any]:
    return {
        "model_version": loaded.version,
        "model_sha256": loaded.sha256,
        "history_until_s": loaded.scorer.past.until_s,
    }


def _refusal(status: int, message: str) -> Response:
    """Return an error with MLflow's two fields."""
    code = "REQUEST_TOO_LARGE" if status == 413 else HTTPStatus(status).name  # Python renamed it
    return _response({"error_code": code, "message": message}, status)


def _response(content: dict[str, Any], status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type=_JSON)
