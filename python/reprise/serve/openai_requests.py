"""The bodies of OpenAI's requests. A field that is not here is refused."""

import json
import re
from http import HTTPStatus
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field

from ..errors import BadRequestError
from .messages import RefusalError
from .routes import require_model
from .settings import Settings

_MOST_TEXTS = 2048  # OpenAI's own limit
_MOST_TOKEN_IDS = 1024

Count = Annotated[int, Field(ge=1, lt=2**31)]
Penalty = Annotated[float, Field(ge=-2, le=2)]


def _number(numeral: str) -> float:
    """To JSON, 2.0 is a whole number."""
    number = float(numeral)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _texts(value: Any) -> Any:
    match value:
        case [int() | [int(), *_], *_]:
            raise ValueError("token ids are not supported, since they may be another model's")
    return _listed(value)


def _prompts(value: Any) -> Any:
    match value:
        case [int(), *_]:
            return [value]
    return _listed(value)


def _by_token(biases: Any) -> Any:
    """JSON's keys are strings."""
    if not isinstance(biases, dict):
        return biases
    if len(biases) > _MOST_TOKEN_IDS:
        raise ValueError(f"it may have {_MOST_TOKEN_IDS} tokens, not {len(biases)}")
    for key in biases:
        if not re.fullmatch("0|[1-9][0-9]{0,17}", key):
            raise ValueError(f"the key {key[:40]!r} is not a token id")
    return {int(key): bias for key, bias in biases.items()}


def _joined(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts = []
    for part in content:
        match part:
            case {"type": "text", "text": str(text)} if len(part) == 2:
                texts.append(text)
            case _:
                raise ValueError(
                    'only parts of the form {"type": "text", "text": ...} are supported'
                )
    return "\n".join(texts)


def _document(value: Any) -> Any:
    return value["text"] if isinstance(value, dict) and value.keys() == {"text"} else value


class _Object(pydantic.BaseModel, extra="forbid", strict=True, allow_inf_nan=False):
    # Fields that are not supported, and the value with which each asks for nothing.
    idle: ClassVar[dict[str, Any]] = {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_idle_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            raise ValueError("it must be a JSON object")
        return {k: v for k, v in fields.items() if v is not None and v != cls.idle.get(k)}


class Request(_Object):
    model: str | None = None
    user: str | None = None  # only a label

    @classmethod
    def parse(cls, body: bytes, settings: Settings) -> Self:
        try:
            fields = json.loads(body, parse_float=_number)
        except (ValueError, RecursionError) as error:
            raise BadRequestError(f"the request is not JSON: {error}") from None
        try:
            request = cls.model_validate(fields)
        except pydantic.ValidationError as errors:
            raise cls._refusal(errors) from None
        if request.model is not None:
            require_model(request.model, settings)
        return request

    @classmethod
    def _refusal(cls, errors: pydantic.ValidationError) -> RefusalError:
        error = errors.errors(include_url=False, include_input=False)[0]
        # A union's members are steps too, and have names such as list[int].
        steps = [str(step) for step in error["loc"]]
        param = ".".join(step for step in steps if step != "str" and "[" not in step)[:200]
        cause = f"{param or 'the request'}: {error['msg'].removeprefix('Value error, ')}"
        if error["type"] == "extra_forbidden":
            unless = f", unless it is {json.dumps(cls.idle[param])}" if param in cls.idle else ""
            cause = f"the field '{param}' is not supported{unless}"
        return RefusalError(HTTPStatus.BAD_REQUEST, cause, param or None)


class EmbeddingRequest(Request):
    input: Annotated[
        list[str],
        Field(min_length=1, max_length=_MOST_TEXTS, fail_fast=True),
        BeforeValidator(_texts),
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = None
    prompt_name: str | None = None
    truncate: bool = False


class RerankRequest(Request):
    query: str
    documents: Annotated[
        list[Annotated[str, BeforeValidator(_document)]],
        Field(min_length=1, max_length=_MOST_TEXTS, fail_fast=True),
    ]
    top_n: Count | None = None
    return_documents: bool = True
    truncate: bool = False


class _StreamOptions(_Object):
    idle = {"include_obfuscation": False}
    include_usage: bool = False


class GenerationRequest(Request):
    max_tokens: Count | None = None
    n: Count = 1
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    logit_bias: Annotated[
        dict[int, Annotated[float, Field(ge=-100, le=100)]], BeforeValidator(_by_token)
    ] = {}
    seed: int | None = None
    stop: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=256)]],
        Field(max_length=64, fail_fast=True),
        BeforeValidator(_listed),
    ] = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    # As in vLLM:
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    stop_token_ids: Annotated[list[int], Field(max_length=_MOST_TOKEN_IDS, fail_fast=True)] = []
    ignore_eos: bool = False


class CompletionRequest(GenerationRequest):
    idle = {"best_of": 1, "echo": False, "suffix": ""}
    prompt: Annotated[
        list[str | Annotated[list[int], Field(fail_fast=True)]],
        Field(min_length=1, max_length=_MOST_TEXTS, fail_fast=True),
        BeforeValidator(_prompts),
    ]
    max_tokens: Count | None = 16
    logprobs: Annotated[int, Field(ge=0, le=20)] | None = None


class _CalledFunction(_Object):
    name: str
    arguments: str


class _ToolCall(_Object):
    id: str
    type: Literal["function"] = "function"
    function: _CalledFunction
    index: Annotated[int | None, Field(exclude=True)] = (
        None  # left by a client that joined a stream
    )


class _Message(_Object):
    idle = {"annotations": [], "tool_calls": []}
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_joined)] = ""
    name: str | None = None
    tool_calls: Annotated[list[_ToolCall], Field(fail_fast=True)] | None = None
    tool_call_id: str | None = None

    @pydantic.model_validator(mode="after")
    def _for_a_template(self) -> Self:
        if self.role != "assistant" and "content" not in self.model_fields_set:
            raise ValueError("the content is missing")
        if self.role == "developer":
            self.role = "system"
        return self


class _Function(_Object):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: Annotated[bool, Field(exclude=True)] = False


class _Tool(_Object):
    type: Literal["function"]
    function: _Function


class _JsonSchema(_Object):
    name: str | None = None
    description: str | None = None
    value: Annotated[dict[str, Any], Field(alias="schema")]
    strict: bool = True  # it always is


class _ResponseFormat(_Object):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None

    @pydantic.model_validator(mode="after")
    def _agrees(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type 'json_schema' and the field json_schema go together")
        return self

    @property
    def wanted(self) -> dict[str, Any] | None:
        if self.json_schema is not None:
            return self.json_schema.value
        return {"type": "object"} if self.type == "json_object" else None


class ChatRequest(GenerationRequest):
    idle = {"metadata": {}, "modalities": ["text"], "service_tier": "auto", "store": False}
    messages: Annotated[list[_Message], Field(min_length=1, max_length=10_000, fail_fast=True)]
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    response_format: _ResponseFormat = _ResponseFormat(type="text")
    tools: Annotated[list[_Tool], Field(max_length=1024, fail_fast=True)] = []
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] | None = None  # as in vLLM

    @pydantic.model_validator(mode="after")
    def _agrees(self) -> Self:
        if len({self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ValueError("max_tokens and max_completion_tokens differ")
        if self.top_logprobs > 0 and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs to be true")
        is_bound = not self.parallel_tool_calls or any(t.function.strict for t in self.tools)
        if self.tools and self.tool_choice == "auto" and is_bound:
            raise ValueError(
                "a strict tool, or parallel_tool_calls of false, needs a tool_choice that is "
                "'required' or names a function"
            )
        self.max_tokens = self.max_tokens or self.max_completion_tokens
        return self
