import asyncio

import pytest
from pydantic import BaseModel
from with_llamaindex import drive
from workflows import Context, Workflow, step
from workflows.events import StartEvent, StopEvent

import sayso


class Typed(BaseModel):
    count: int = 0


def test_typed_state_pauses_and_repeats_nothing(shop, ana, project):
    class Work(Workflow):
        @step
        @sayso.llamaindex.governed
        async def work(self, context: Context[Typed], event: StartEvent) -> StopEvent:
            return StopEvent(result=[await shop.gate.acall("app.refund", {"cents": it}) for it in (1, 500)])

    pause = drive(Work, None).resume()
    ana("approve", pause.id)
    assert pause.resume() == ["refunded 1", "refunded 500"]
    # The same saved context again.
    assert pause.resume() == ["refunded 1", "refunded 500"]
    assert shop.refunds == [1, 500]
    assert {it["run"] for it in project.log()} == {"default"}


def test_a_context_is_one_run_and_each_turn_is_a_new_call(shop, project):
    class Work(Workflow):
        @step
        @sayso.llamaindex.governed
        async def work(self, event: StartEvent) -> StopEvent:
            return StopEvent(result=shop.refund(1))

    async def run():
        flow = Work()
        for context in [Context(flow)] * 2 + [Context(flow)]:
            await flow.run(ctx=context)

    asyncio.run(run())
    first, second, other = (it["run"] for it in project.log())
    assert first == second != other
    assert shop.refunds == [1, 1, 1]


def test_a_step_that_cannot_pause_is_refused():
    with pytest.raises(TypeError, match="async def"):
        sayso.llamaindex.governed(lambda self, event: None)
