import asyncio

import pytest
from agno.db.in_memory import InMemoryDb
from agno.db.sqlite import SqliteDb
from agno.run import RunStatus
from agno.workflow import Condition, Loop, Parallel, StepOutput, Steps, Workflow
from driving import model_that_calls
from with_agno import bare_agent

import sayso


def paying(shop, cents, **options):
    return sayso.agno.step(
        lambda step_input: StepOutput(content=shop.refund(cents)), name=f"pay {cents}", **options
    )


def test_each_turn_of_a_loop_makes_its_write(shop):
    Workflow(steps=[Loop(steps=[paying(shop, 1), Parallel(paying(shop, 2))], max_iterations=3)]).run("go")
    assert shop.refunds == [1, 2] * 3


@pytest.mark.parametrize("container", [lambda it: it, Parallel, lambda it: Loop(steps=[it])])
def test_nothing_skips_an_unknown_outcome(shop, container):
    step = paying(shop, 13, max_retries=3, skip_on_failure=True)
    with pytest.raises(sayso.OutcomeUnknown):
        Workflow(steps=[container(step), paying(shop, 1)]).run("go")
    assert shop.refunds == [13]


@pytest.mark.parametrize(
    "container",
    [
        Parallel,
        lambda it: Loop(steps=[it]),
        lambda it: Steps(steps=[it]),
        lambda it: Condition(steps=[it], evaluator=True),
    ],
)
@pytest.mark.parametrize("how", ["run", "stream", "arun"])
def test_a_workflow_does_not_go_on_past_a_wait_that_cannot_pause(shop, container, how):
    def run(step):
        flow = Workflow(steps=[step, paying(shop, 1)], db=InMemoryDb())
        if how == "stream":
            return list(flow.run("go", stream=True))
        return flow.run("go") if how == "run" else asyncio.run(flow.arun("go"))

    with pytest.raises(sayso.Waiting):
        run(container(paying(shop, 500)))
    run(paying(shop, 500))
    assert shop.refunds == []


def test_steps_of_one_name_are_told_apart_also_after_a_restart(shop, project, ana):
    amounts = iter([1, 1, 2, 500, 2, 500])

    def pay(step_input):
        paid = [shop.refund(next(amounts))]
        return StepOutput(content=[*paid, shop.refund(next(amounts))] if paid == ["refunded 2"] else paid)

    def build():
        return Workflow(
            id="w",
            steps=[sayso.agno.step(pay) for _ in range(3)],
            db=SqliteDb(db_file=str(project.home / "a.db")),
        )

    paused = build().run("go", session_id="s")
    ana("approve", project.log()[-1]["id"])
    flow = build()
    saved = flow.get_run_output(paused.run_id, "s")
    saved.error_requirements[0].retry()
    assert not flow.continue_run(saved).is_paused
    assert shop.refunds == [1, 1, 2, 500]


def test_the_turn_after_one_that_was_skipped_makes_its_write(shop):
    step = sayso.agno.step(lambda step_input: [shop.refund(1), 1 / 0], skip_on_failure=True, max_retries=1)
    Workflow(steps=[Loop(steps=[step], max_iterations=3)]).run("go")
    assert shop.refunds == [1, 1, 1]


def test_an_async_step_gets_its_context(shop, project):
    async def work(step_input, run_context):
        return StepOutput(content=[run_context.session_id, await shop.gate.acall("app.refund", {"cents": 1})])

    run = asyncio.run(Workflow(steps=[sayso.agno.step(work)]).arun("go", session_id="s"))
    assert run.content == ["s", "refunded 1"]
    assert project.log()[0]["run"] == "s"


def test_an_agent_alone_is_told_to_wait_and_is_stopped_by_an_unknown_outcome(shop, provider, project):
    model_that_calls(
        provider, ("refund", {"cents": 500}), ("refund", {"cents": 13}), ("refund", {"cents": 13})
    )
    run = bare_agent(shop.gate, provider.url).run("go", session_id="s")
    assert "It is waiting" in provider.requests[1]["messages"][-1]["content"]
    assert (run.status, len(provider.requests), shop.refunds) == (RunStatus.cancelled, 2, [13])
    assert project.log()[1]["id"] in run.content
    assert {it["run"] for it in project.log()} == {"s"}
