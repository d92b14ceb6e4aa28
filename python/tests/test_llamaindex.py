import asyncio

import pytest
from pydantic import BaseModel
from with_llamaindex import drive
from workflows import Context, Workflow, step
from workflows.events import Event, HumanResponseEvent, StartEvent, StopEvent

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


def test_answering_each_of_two_pauses_does_what_follows_once(shop, ana, project):
    class Pay(Event):
        cents: int

    class Paid(Event):
        pass

    class Work(Workflow):
        @step
        async def begin(self, context: Context, event: StartEvent) -> Pay | None:
            for cents in (200, 300):
                context.send_event(Pay(cents=cents))

        @step
        @sayso.llamaindex.governed
        async def pay(self, event: Pay) -> Paid:
            await shop.gate.acall("app.refund", {"cents": event.cents})
            return Paid()

        @step
        async def thank(self, event: Paid) -> StopEvent | None:
            thanked.append(1)
            if len(thanked) == 2:
                await asyncio.sleep(0.5)
                return StopEvent()
            return None

    async def run():
        handler, paused = Work().run(), []
        async for event in handler.stream_events():
            paused += [event.id] if isinstance(event, sayso.llamaindex.Paused) else []
            if len(paused) == 2 and isinstance(event, sayso.llamaindex.Paused):
                for id in paused:
                    ana("approve", id)
                    handler.ctx.send_event(HumanResponseEvent())
        await handler

    thanked = []
    asyncio.run(run())
    assert (sorted(shop.refunds), len(thanked)) == ([200, 300], 2)


def test_new_turns_from_one_saved_context_are_no_replays(shop):
    class Work(Workflow):
        @step
        @sayso.llamaindex.governed
        async def work(self, event: StartEvent) -> StopEvent:
            return StopEvent(result=shop.refund(1))

    async def run():
        context, start = Context(flow := Work()), StartEvent()
        await flow.run(ctx=context, start_event=start)
        for _ in range(2):
            await flow.run(ctx=Context.from_dict(flow, context.to_dict()), start_event=start)

    asyncio.run(run())
    assert shop.refunds == [1, 1, 1]
