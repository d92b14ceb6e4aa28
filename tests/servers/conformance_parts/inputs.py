"""Asking the client for input, in whichever way the request's protocol era allows.

A gateway may speak one era to its client and the other to this server, so every handler has to work
in both. A handler calls `ask` and returns what that gives it if it is an `InputRequiredResult`.
"""

import json
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

Context = ServerRequestContext[Any, Any]
Question = types.ElicitRequest | types.CreateMessageRequest | types.ListRootsRequest
Round = dict[str, Question]
Answers = dict[str, Any]

# For each method: the capability that a client must declare to be asked, and the type of its answer.
_KINDS: dict[str, tuple[str, type[types.Result]]] = {
    "elicitation/create": ("elicitation", types.ElicitResult),
    "sampling/createMessage": ("sampling", types.CreateMessageResult),
    "roots/list": ("roots", types.ListRootsResult),
}

ROOTS = types.ListRootsRequest()


def form(message: str, **fields: dict[str, Any]) -> types.ElicitRequest:
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=message, requested_schema=schema))


def sample(prompt: str) -> types.CreateMessageRequest:
    message = types.SamplingMessage(role="user", content=types.TextContent(text=prompt))
    params = types.CreateMessageRequestParams(messages=[message], max_tokens=100)
    return types.CreateMessageRequest(params=params)


def is_modern(ctx: Context) -> bool:
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS


def can_answer(ctx: Context, question: Question) -> bool:
    capability, _ = _KINDS[question.method]
    return getattr(ctx.session.client_capabilities, capability, None) is not None


async def ask(
    ctx: Context, params: types.InputResponseRequestParams, *rounds: Round, stateful: bool = False
) -> Answers | types.InputRequiredResult:
    """Return the answers to all `rounds` as JSON values, or the result that asks for the next round.

    Answers so far travel in `requestState`. A lone question needs no state, and has none unless `stateful`
    is set. Answers that come without the state are ignored, so a gateway that loses it cannot pass.
    """
    questions = {key: question for round_ in rounds for key, question in round_.items()}
    if missing := {_KINDS[q.method][0] for q in questions.values() if not can_answer(ctx, q)}:
        raise MCPError(
            types.MISSING_REQUIRED_CLIENT_CAPABILITY,
            f"The client did not declare: {', '.join(sorted(missing))}",
            {"requiredCapabilities": {name: {} for name in sorted(missing)}},
        )
    if not is_modern(ctx):
        return {key: await _send(ctx, question) for key, question in questions.items()}

    stateful = stateful or len(questions) > 1
    responses = {} if stateful and params.request_state is None else params.input_responses or {}
    answers: Answers = json.loads(params.request_state or "{}")
    for key, response in responses.items():
        if key in questions and isinstance(response, _KINDS[questions[key].method][1]):
            answers[key] = _to_json(response)
    for round_ in rounds:
        if unanswered := {key: question for key, question in round_.items() if key not in answers}:
            state = json.dumps(answers) if stateful else None
            return types.InputRequiredResult(input_requests=unanswered, request_state=state)
    return answers


async def _send(ctx: Context, question: Question) -> Any:
    on_this_stream = ServerMessageMetadata(related_request_id=ctx.request_id)
    answer = await ctx.session.send_request(question, _KINDS[question.method][1], metadata=on_this_stream)
    return _to_json(answer)


def _to_json(answer: types.Result) -> Any:
    return answer.model_dump(mode="json", by_alias=True, exclude_none=True)
