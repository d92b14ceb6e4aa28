"""What every adapter promises. Effects are counted in the function."""

import json
from typing import Annotated

import pytest
from driving import Pause, model_that_calls
from project import tool
from pydantic import AfterValidator

import sayso


def test_a_resume_approves_nothing_and_repeats_no_earlier_write(framework, shop, project, ana):
    pause = framework.workflow(lambda: [shop.balance(), shop.refund(1), shop.refund(500)], project.home)
    assert isinstance(pause, Pause)
    for _ in range(2):
        again = pause.resume()
        assert (again.id, shop.refunds) == (pause.id, [1])
        pause = again
    ana("approve", pause.id)
    assert shop.refunds == [1]
    # The read is made afresh each time.
    assert pause.resume() == [4, "refunded 1", "refunded 500"]
    assert shop.refunds == [1, 500]
    assert [it["verdict"] for it in project.log() if it["args"].get("cents") == 500] == ["ask"] * 3 + [
        "allow"
    ]


def test_the_same_write_twice_in_a_step_runs_twice_and_is_replayed_as_two(framework, shop, project, ana):
    pause = framework.workflow(lambda: [shop.refund(1), shop.refund(1), shop.refund(500)], project.home)
    ana("approve", pause.id)
    pause.resume()
    assert shop.refunds == [1, 1, 500]


def test_a_new_execution_on_the_same_thread_is_a_new_call(framework, shop, project):
    for _ in range(3):
        assert framework.workflow(lambda: shop.refund(1), project.home) == "refunded 1"
    assert shop.refunds == [1, 1, 1]


def test_a_thread_that_is_started_afresh_is_no_replay(framework, shop, project):
    for number in range(2):
        (folder := project.home / str(number)).mkdir()
        framework.workflow(lambda: shop.refund(1), folder, "1")
    assert shop.refunds == [1, 1]


def test_a_rejection_reaches_the_step_as_a_denial(framework, shop, project, ana):
    def node():
        try:
            return shop.refund(500)
        except sayso.Denied as denial:
            return str(denial)

    pause = framework.workflow(node, project.home)
    ana("reject", pause.id, "--note", "ask for a receipt")
    assert "ask for a receipt" in pause.resume()
    assert shop.refunds == []


def test_no_retry_repeats_a_write(framework, shop, project):
    with pytest.raises(ZeroDivisionError):
        framework.workflow(lambda: [shop.refund(2), 1 / 0], project.home, "a", retries=3)
    with pytest.raises((KeyError, sayso.Failed)):
        framework.workflow(lambda: shop.refund(14), project.home, "b", retries=3)
    with pytest.raises(sayso.OutcomeUnknown) as unknown:
        framework.workflow(lambda: [shop.refund(1), shop.refund(13)], project.home, "c", retries=3)
    assert shop.gate.action(unknown.value.id).state == "unknown"
    assert shop.refunds == [2, 14, 1, 13]


@pytest.mark.parametrize(
    ("thread", "run"), [("ticket-7", "ticket-7"), ("x" * 200, "thread-"), ("a\r\nb: c", "thread-")]
)
def test_a_thread_is_a_run_unless_one_is_named(framework, shop, project, thread, run):
    framework.workflow(
        lambda: [shop.balance(), shop.gate.run("named").call("app.balance")], project.home, thread
    )
    first, second = project.log()
    assert first["run"].startswith(run)
    assert second["run"] == "named"


def test_a_token_that_is_no_hosts_stays_in_its_standing_run(framework, project):
    mock = project.mock([tool("ping")])
    project.apply(mock.toml)
    with sayso.connect(project.serve().url, project.token("--caller", "agent")) as gate:
        framework.workflow(lambda: gate.call("mock.ping") and "ok", project.home, "ticket-7")
    assert [it["run"] for it in project.log()] == ["default"]
    assert mock.effects() == [{}]


def test_an_agent_is_told_results_denials_and_failures(framework, shop, project, provider):
    calls = [("refund", {"cents": cents}) for cents in (5, 5000, 14, "many")]
    model_that_calls(
        provider, *calls, ("refund", {"cents": 5, "config": "x"}), ("balance", {}), ("balance", {})
    )
    told = json.loads(framework.agent(shop.gate, provider.url, project.home))
    assert told[0] == told[4] == "refunded 5"
    assert "Refunds stop at 1000." in told[1]
    assert "no such order" in told[2]
    assert "`cents`" in told[3]
    assert told[5:] == ["1", "2"]
    assert shop.refunds == [5, 14, 5]
    offered = next(
        it["function"] for it in provider.requests[0]["tools"] if "refund" in it["function"]["name"]
    )
    assert "Pays money back." in offered["description"]
    assert offered["parameters"]["properties"]["cents"] == {"type": "integer"}


def test_an_agent_that_means_a_write_twice_gets_it_twice(framework, shop, project, provider):
    model_that_calls(provider, *[("refund", {"cents": 5})] * 2)
    framework.agent(shop.gate, provider.url, project.home)
    assert shop.refunds == [5, 5]


def test_an_agents_call_pauses_for_a_person(framework, shop, project, provider, ana):
    model_that_calls(provider, ("refund", {"cents": 5}), ("refund", {"cents": 500}))
    pause = framework.agent(shop.gate, provider.url, project.home).resume()
    assert (pause.state, shop.refunds) == ("waiting", [5])
    ana("approve", pause.id)
    assert json.loads(pause.resume()) == ["refunded 5", "refunded 500"]
    assert shop.refunds == [5, 500]


def test_an_unknown_outcome_stops_the_agent_and_reaches_the_host(framework, shop, project, provider):
    model_that_calls(provider, *[("refund", {"cents": 13})] * 3)
    try:
        stop = framework.agent(shop.gate, provider.url, project.home)
        assert stop.state == "unknown"
    except sayso.OutcomeUnknown as unknown:
        stop = unknown
    assert shop.gate.action(stop.id).state == "unknown"
    assert (shop.refunds, len(provider.requests)) == ([13], 1)
    assert b"hunter2" not in project.stored_bytes()


def test_a_childs_tools_are_only_its_own(framework, shop, project, provider):
    child = shop.gate.delegate(exercise={"app.balance": "*"}, budget={"tool_calls": 1})
    model_that_calls(provider, ("balance", {}), ("balance", {}))
    told = json.loads(framework.agent(child, provider.url, project.home))
    assert len(provider.requests[0]["tools"]) == 1
    assert told[0] == "1"
    assert "budget" in told[1]
    assert shop.reads == 1


def test_a_replayed_write_whose_arguments_have_changed_asks(framework, shop, project, ana):
    pause = framework.workflow(lambda: [shop.refund(shop.balance()), shop.refund(500)], project.home)
    ana("approve", pause.id)
    assert shop.gate.action(pause.resume().id).reason == "repeat_after_resume"
    assert shop.refunds == [1]


def test_a_replay_tells_apart_what_only_looks_alike(framework, shop, project, ana):
    cancel = shop.gate.tool("app.cancel")(lambda: shop.refund(1))
    tips = []

    @shop.gate.tool("app.tip")
    def tip(amount: float) -> None:
        tips.append(amount)

    pause = framework.workflow(
        lambda: [tip(0.1 + 0.2), tip(0.3), cancel(), shop.refund(500), shop.refund(1)], project.home
    )
    ana("approve", pause.id)
    pause.resume()
    assert (tips, shop.refunds) == ([0.3, 0.3], [1, 500, 1])


def test_a_write_that_never_left_is_no_part_of_a_replay(framework, shop, project, ana):
    tries = []

    def twice(number):
        tries.append(number)
        assert len(tries) > 2, "not yet"
        return number

    @shop.gate.tool("app.flaky")
    def flaky(cents: Annotated[int, AfterValidator(twice)]) -> None:
        shop.refunds.append(cents)

    def node():
        try:
            flaky(7)
        except sayso.Failed:
            flaky(7)
        return shop.refund(500)

    pause = framework.workflow(node, project.home)
    ana("approve", pause.id)
    pause.resume()
    assert shop.refunds == [7, 500]


def test_an_agent_in_a_step_that_is_retried_or_resumed_repeats_no_write(
    framework, shop, project, provider, ana
):
    model_that_calls(provider, ("refund", {"cents": 5}), ("refund", {"cents": 200}))
    failures = [] if framework.__name__ == "with_crewai" else [ConnectionError()]

    def node():
        framework.run_agent(shop.gate, provider.url)
        if failures:
            raise failures.pop()
        return shop.refund(500)

    ended = framework.workflow(node, project.home, retries=1)
    for _ in range(2):
        ana("approve", ended.id)
        ended = ended.resume()
    assert (ended, shop.refunds) == ("refunded 500", [5, 200, 500])
