"""The prompts, and completion of their arguments."""

import json

import mcp_types as types
from mcp.shared.exceptions import MCPError

from . import notifications
from .content import IMAGE, embedded, text
from .inputs import Context, ask, form


def _prompt(name: str, description: str, *arguments: str) -> types.Prompt:
    required = [types.PromptArgument(name=argument, required=True) for argument in arguments]
    return types.Prompt(name=name, description=description, arguments=required)


_SPARE = _prompt("spare_prompt", "Comes and goes with each call of test_trigger_prompt_change.")
_PROMPTS = {
    prompt.name: prompt
    for prompt in (
        _prompt("test_simple_prompt", "One fixed message."),
        _prompt("test_prompt_with_arguments", "Quotes both arguments.", "arg1", "arg2"),
        _prompt("test_prompt_with_embedded_resource", "Embeds a resource under that URI.", "resourceUri"),
        _prompt("test_prompt_with_image", "Shows a picture."),
        _prompt("test_input_required_result_prompt", "Asks the user for context first."),
        _SPARE,
    )
}

_COMPLETIONS = ("tea", "test-one", "test-two")


async def toggle_spare() -> None:
    if _PROMPTS.pop(_SPARE.name, None) is None:
        _PROMPTS[_SPARE.name] = _SPARE
    await notifications.prompts_changed()


async def list_prompts(_ctx: Context, _params: object) -> types.ListPromptsResult:
    return types.ListPromptsResult(prompts=list(_PROMPTS.values()))


async def get_prompt(
    ctx: Context, params: types.GetPromptRequestParams
) -> types.GetPromptResult | types.InputRequiredResult:
    prompt = _PROMPTS.get(params.name)
    if prompt is None:
        raise MCPError(types.INVALID_PARAMS, f"No prompt named {params.name}")
    arguments = params.arguments or {}
    if missing := [argument.name for argument in prompt.arguments or [] if argument.name not in arguments]:
        raise MCPError(types.INVALID_PARAMS, f"Missing arguments: {', '.join(missing)}")

    blocks: list[types.ContentBlock]
    match prompt.name:
        case "test_prompt_with_arguments":
            blocks = [text(f"Compare {arguments['arg1']} with {arguments['arg2']}.")]
        case "test_prompt_with_embedded_resource":
            blocks = [embedded(arguments["resourceUri"]), text("Summarize that.")]
        case "test_prompt_with_image":
            blocks = [IMAGE, text("Name its colour.")]
        case "test_input_required_result_prompt":
            question = form("What is this about?", context={"type": "string"})
            answers = await ask(ctx, params, {"user_context": question})
            if isinstance(answers, types.InputRequiredResult):
                return answers
            blocks = [text(f"Take this into account: {json.dumps(answers)}")]
        case _:
            blocks = [text("Say hello.")]
    return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=b) for b in blocks])


async def complete(_ctx: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
    values = [value for value in _COMPLETIONS if value.startswith(params.argument.value)]
    return types.CompleteResult(completion=types.Completion(values=values, total=len(values), has_more=False))
