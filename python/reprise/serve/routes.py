"""Which operation a path names, and the form that its errors take."""

import json
import re
from http import HTTPStatus

from .messages import MODEL_VERSION, RefusalError, Response
from .settings import Settings

_ROUTES = {
    "/metrics": "metrics",
    "/v1/chat/completions": "chat",
    "/v1/completions": "completions",
    "/v1/embeddings": "embeddings",
    "/v1/models": "models",
    "/v1/rerank": "rerank",
    "/v2": "server",
    "/v2/health/live": "live",
    "/v2/health/ready": "ready",
}
_MODEL_ROUTE = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(/ready|/infer|/config)?")
_MODEL_ROUTES = {None: "metadata", "/ready": "model_ready", "/infer": "infer", "/config": "config"}
_TAKE_A_BODY = {"chat", "completions", "embeddings", "infer", "rerank"}


def path_of(operation: str) -> str:
    return next(path for path, its in _ROUTES.items() if its == operation)


def require_model(name: str, settings: Settings) -> None:
    """OpenAI's clients may also give the Hub id."""
    if name not in (settings.name, settings.source):
        cause = f"this server has only the model '{settings.name}'"
        raise RefusalError(HTTPStatus.NOT_FOUND, cause, "model")


def _operation_at(path: str, settings: Settings) -> str:
    if path in _ROUTES:
        return _ROUTES[path]
    if path.startswith("/v1/models/"):
        require_model(path.removeprefix("/v1/models/"), settings)
        return "model"
    match = _MODEL_ROUTE.fullmatch(path)
    if match is None:
        raise RefusalError(HTTPStatus.NOT_FOUND, f"there is no route {path}")
    if match[1] != settings.name or match[2] not in (None, MODEL_VERSION):
        cause = f"this server has only the model '{settings.name}', in version {MODEL_VERSION}"
        raise RefusalError(HTTPStatus.NOT_FOUND, cause)
    return _MODEL_ROUTES[match[3]]


def operation_of(method: str, path: str, settings: Settings) -> str:
    operation = _operation_at(path, settings)
    if method != (wanted := "POST" if operation in _TAKE_A_BODY else "GET"):
        raise RefusalError(HTTPStatus.METHOD_NOT_ALLOWED, f"this route takes {wanted}")
    return operation


def error_body(path: str, response: Response) -> bytes:
    """OpenAI's form under /v1, and KServe's elsewhere."""
    if not path.startswith("/v1/"):
        return json.dumps({"error": response.error}).encode()
    codes = {(401, None): "invalid_api_key", (404, "model"): "model_not_found"}
    error = {
        "message": response.error,
        "type": "invalid_request_error" if response.status < 500 else "server_error",
        "param": response.param,
        "code": codes.get((response.status, response.param)),
    }
    return json.dumps({"error": error}).encode()
