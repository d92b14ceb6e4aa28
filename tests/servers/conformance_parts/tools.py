"""The tools. All are listed from the start, with every argument that the suite sends declared."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import anyio
import mcp_types as types
from mcp.shared.exceptions import MCPError

from . import notifications, prompts
from .content import AUDIO, IMAGE, embedded, text
from .inputs import ROOTS, Context, Round, ask, can_answer, form, sample

Outcome = types.CallToolResult | types.InputRequiredResult

STRING = {"type": "string"}

# The pause between a tool's notifications, long enough for each to be a write of its own.
STEP_SECONDS = 0.05


@dataclass(frozen=True)
class Call:
    ctx: Context
    params: types.CallToolRequestParams

    def __getitem__(self, argument: str) -> Any:
        return (self.params.arguments or {})[argument]

    async def report_answers(self, *rounds: Round, stateful: bool = False, label: str = "answers") -> Outcome:
        answers = await ask(self.ctx, self.params, *rounds, stateful=stateful)
        if isinstance(answers, types.InputRequiredResult):
            return answers
        return reply(f"{label}: {json.dumps(answers)}")


Handler = Callable[[Call], Awaitable[Outcome]]

_TOOLS: dict[str, tuple[types.Tool, Handler]] = {}
_hidden: set[str] = set()


def register(name: str, description: str, handler: Handler, **arguments: dict[str, Any]) -> None:
    schema = {"type": "object", "properties": arguments, "required": list(arguments)}
    _TOOLS[name] = (types.Tool(name=name, description=description, input_schema=schema), handler)


def tool(name: str, description: str, **arguments: dict[str, Any]) -> Callable[[Handler], None]:
    return lambda handler: register(name, description, handler, **arguments)


def reply(message: str, *, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[text(message)], is_error=is_error)


async def list_tools(_ctx: Context, _params: object) -> types.ListToolsResult:
    return types.ListToolsResult(tools=[entry for name, (entry, _) in _TOOLS.items() if name not in _hidden])


async def call_tool(ctx: Context, params: types.CallToolRequestParams) -> Outcome:
    if params.name not in _TOOLS or params.name in _hidden:
        raise MCPError(types.INVALID_PARAMS, f"No tool named {params.name}")
    entry, handler = _TOOLS[params.name]
    if missing := [name for name in entry.input_schema["required"] if name not in (params.arguments or {})]:
        return reply(f"Missing arguments: {', '.join(missing)}", is_error=True)
    return await handler(Call(ctx, params))


# Fixed results


def fixed(name: str, description: str, *content: types.ContentBlock, is_error: bool = False) -> None:
    async def handler(_call: Call) -> Outcome:
        return types.CallToolResult(content=list(content), is_error=is_error)

    register(name, description, handler)


fixed("test_simple_text", "Returns text.", text("Plain words."))
fixed("test_image_content", "Returns a PNG.", IMAGE)
fixed("test_audio_content", "Returns a WAV.", AUDIO)
fixed("test_embedded_resource", "Returns a resource.", embedded("test://embedded"))
fixed("test_multiple_content_types", "Returns three types.", text("A mix:"), IMAGE, embedded("test://mixed"))
fixed("test_error_handling", "Returns a tool error.", text("Failed, as always."), is_error=True)
fixed("spare_tool", "Comes and goes with each call of test_trigger_tool_change.", text("Here for now."))


# Notifications


@tool("test_tool_with_logging", "Logs three times, at info level.")
async def _log_three_times(call: Call) -> Outcome:
    for step in (1, 2, 3):
        await notifications.log_info(call.ctx, f"step {step} of 3")
        await anyio.sleep(STEP_SECONDS)
    return reply("Logged three steps.")


@tool("test_logging_tool", "Logs once, at info level.")
async def _log_once(call: Call) -> Outcome:
    await notifications.log_info(call.ctx, "only step")
    return reply("Logged one step.")


@tool("test_tool_with_progress", "Reports progress three times.")
async def _report_progress(call: Call) -> Outcome:
    for percent in (0, 50, 100):
        await call.ctx.session.report_progress(percent, 100)
        await anyio.sleep(STEP_SECONDS)
    return reply("Reached 100.")


@tool("test_trigger_tool_change", "Removes spare_tool from the list, or puts it back.")
async def _toggle_spare_tool(_call: Call) -> Outcome:
    # Toggling a tool that was listed at the start is a change that a gateway which pins tools passes on.
    _hidden.symmetric_difference_update({"spare_tool"})
    await notifications.tools_changed()
    return reply("Changed the tool list.")


@tool("test_trigger_prompt_change", "Removes spare_prompt from the list, or puts it back.")
async def _toggle_spare_prompt(_call: Call) -> Outcome:
    await prompts.toggle_spare()
    return reply("Changed the prompt list.")


# Input from the client


def asking(name: str, description: str, *rounds: Round, **options: Any) -> None:
    register(name, description, lambda call: call.report_answers(*rounds, **options))


def _titled(*values: str) -> list[dict[str, str]]:
    return [{"const": value, "title": value.capitalize()} for value in values]


NAME: Round = {"user_name": form("Who is asking?", name=STRING)}
COLOUR: Round = {"colour": form("Pick a colour.", color=STRING)}
CONFIRMATION: Round = {"confirm": form("Go ahead?", ok={"type": "boolean"})}
COMPLETION: Round = {"completion": sample("Write one sentence.")}
CLIENT_ROOTS: Round = {"client_roots": ROOTS}
ONE_OF_EACH = NAME | COMPLETION | CLIENT_ROOTS

# The suite checks these field names and defaults, and answers with these enum values.
DEFAULTS_FORM = form(
    "Change what is wrong.",
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS_FORM = form(
    "Choose from each list.",
    untitledSingle={"type": "string", "enum": ["option1", "option2"]},
    titledSingle={"type": "string", "oneOf": _titled("value1", "value2")},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["Opt1", "Opt2"]},
    untitledMulti={"type": "array", "items": {"type": "string", "enum": ["option1", "option2"]}},
    titledMulti={"type": "array", "items": {"anyOf": _titled("value1", "value2")}},
)

asking("test_elicitation_sep1034_defaults", "Shows a form with defaults.", {"form": DEFAULTS_FORM})
asking("test_elicitation_sep1330_enums", "Shows a form with every kind of enum.", {"form": ENUMS_FORM})
asking("test_streaming_elicitation", "Asks for a confirmation.", CONFIRMATION)
asking("test_missing_capability", "Fails unless the client declared sampling.", COMPLETION)
asking("test_input_required_result_elicitation", "Asks for a name.", NAME)
asking("test_input_required_result_sampling", "Asks the client's model.", COMPLETION)
asking("test_input_required_result_list_roots", "Asks for the client's roots.", CLIENT_ROOTS)
asking("test_input_required_result_multiple_inputs", "Asks three things at once.", ONE_OF_EACH)
asking("test_input_required_result_multi_round", "Asks for a name, then a colour.", NAME, COLOUR)
asking("test_input_required_result_tampered_state", "Refuses altered state.", CONFIRMATION, stateful=True)
asking(
    "test_input_required_result_request_state",
    "Asks for a confirmation and needs its state back.",
    CONFIRMATION,
    stateful=True,
    label="state-ok",
)


@tool("test_input_required_result_capabilities", "Asks only what the client declared it can answer.")
async def _ask_what_is_declared(call: Call) -> Outcome:
    return await call.report_answers({key: q for key, q in ONE_OF_EACH.items() if can_answer(call.ctx, q)})


@tool("test_sampling", "Puts the prompt to the client's model.", prompt=STRING)
async def _sample(call: Call) -> Outcome:
    return await call.report_answers({"completion": sample(call["prompt"])})


@tool("test_elicitation", "Shows the message and asks for account details.", message=STRING)
async def _elicit(call: Call) -> Outcome:
    return await call.report_answers({"account": form(call["message"], username=STRING, email=STRING)})
