import asyncio

import pytest
from agno.run import RunStatus
from agno.workflow import Loop, Parallel, StepOutput, Workflow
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


def test_agno_cannot_pause_inside_a_container_so_a_wait_is_its_error(shop):
    with pytest.raises(sayso.Waiting):
        Workflow(steps=[Loop(steps=[paying(shop, 500)]), paying(shop, 1)]).run("go")
    (parallel,) = Workflow(steps=[Parallel(paying(shop, 500))]).run("go").step_results
    assert not parallel.success
    assert shop.refunds == []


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
