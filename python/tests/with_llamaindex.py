import asyncio
import json

from driving import Pause
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.llms.litellm import LiteLLM
from workflows import Context, Workflow, step
from workflows.events import HumanResponseEvent, StartEvent, StopEvent
from workflows.retry_policy import retry_policy, stop_after_attempt, wait_fixed

import sayso


def drive(build, thread, saved=None, read=lambda result: result, kept=(), **input):
    async def run():
        flow = build()
        context = Context.from_dict(flow, json.loads(saved)) if saved else Context(flow)
        if thread and not saved:
            await context.store.set("sayso_run", thread)
        for name, value in kept:
            await context.store.set(name, value)
        handler = flow.run(ctx=context, **input)
        if saved:
            handler.ctx.send_event(HumanResponseEvent(response="approved"))
        async for event in handler.stream_events():
            if isinstance(event, sayso.llamaindex.Paused):
                text = json.dumps(handler.ctx.to_dict())
                await handler.cancel_run()
                return Pause(event.id, lambda: drive(build, thread, text, read, kept), event.state)  # noqa: B023
        return read(await handler)

    return asyncio.run(run())


def workflow(node, folder, thread="default", retries=0):
    class Work(Workflow):
        @step(retry_policy=retry_policy(wait=wait_fixed(0), stop=stop_after_attempt(retries + 1)))
        @sayso.llamaindex.governed
        async def work(self, event: StartEvent) -> StopEvent:
            return StopEvent(result=await asyncio.to_thread(node))

    return drive(Work, thread)


def agent(gate, url, folder):
    def build():
        model = LiteLLM("openai/gpt-4o", api_base=url, api_key="k")
        return FunctionAgent(tools=sayso.llamaindex.tools(gate), llm=model, streaming=False)

    # LlamaIndex leaves an agent's memory out of a saved context.
    return drive(
        build, "default", read=str, kept=[("memory", ChatMemoryBuffer.from_defaults())], user_msg="go"
    )


def run_agent(gate, url):
    async def run():
        model = LiteLLM("openai/gpt-4o", api_base=url, api_key="k")
        await FunctionAgent(tools=sayso.llamaindex.tools(gate), llm=model, streaming=False).run("go")

    asyncio.run(run())


def chat(gate, url, words):
    async def run(words, *more):
        model, tools = LiteLLM("openai/gpt-4o", api_base=url, api_key="k"), sayso.llamaindex.tools(gate)
        handler = FunctionAgent(tools=[*tools, *more], llm=model, streaming=False).run(words)
        async for event in handler.stream_events():
            if isinstance(event, sayso.llamaindex.Paused):
                return await handler.cancel_run()
        return await handler

    async def helper(task: str) -> str:
        """Hands a task on."""
        await run(task)
        return "done"

    asyncio.run(run(words, helper))
