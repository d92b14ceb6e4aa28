import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send, interrupt

import sayso

THREAD = {"configurable": {"thread_id": "t"}}


class State(TypedDict):
    seen: Annotated[list, operator.add]


def chain(*functions, saver=None):
    nodes = [
        (f"n{at}", sayso.langgraph.governed(lambda state, it=it: {"seen": [it()]}))
        for at, it in enumerate(functions)
    ]
    return StateGraph(State).add_sequence(nodes).add_edge(START, "n0").compile(saver or InMemorySaver())


def before(graph, node):
    return [it.config for it in graph.get_state_history(THREAD) if it.next == (node,)][-1]


def tool_graph(gate, *amounts, **options):
    calls = [
        {"name": "app__refund", "args": {"cents": it}, "id": f"call_{at}"} for at, it in enumerate(amounts)
    ]
    graph = StateGraph(MessagesState).add_node(
        "model", lambda state: {"messages": AIMessage("", tool_calls=calls)}
    )
    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)
    graph.add_node("tools", ToolNode(sayso.langgraph.tools(gate), **options), retry_policy=retry)
    return graph.add_edge(START, "model").add_edge("model", "tools")


def test_time_travel_runs_no_write_again_and_a_changed_one_asks(shop, ana):
    amounts = [1, 2]
    graph = chain(lambda: shop.refund(amounts[0]), lambda: shop.refund(amounts[1]))
    graph.invoke({"seen": []}, THREAD)
    for node in ("n0", "n1", "n0"):
        assert graph.invoke(None, before(graph, node))["seen"] == ["refunded 1", "refunded 2"]
    assert shop.refunds == [1, 2]
    amounts[1] = 3
    (pause,) = graph.invoke(None, graph.update_state(before(graph, "n1"), {"seen": ["edited"]}))[
        "__interrupt__"
    ]
    ana("approve", pause.value["id"])
    graph.invoke(None, THREAD)
    graph.invoke(None, before(graph, "n1"))
    assert shop.refunds == [1, 2, 3]
    graph.invoke({"seen": []}, THREAD)
    assert shop.refunds == [1, 2, 3, 1, 3]


def test_editing_the_state_of_a_paused_graph_repeats_nothing(shop, ana):
    graph = chain(lambda: None, lambda: [shop.refund(1), shop.refund(500)])
    (pause,) = graph.invoke({"seen": []}, THREAD)["__interrupt__"]
    graph.update_state(THREAD, {"seen": ["edited"]})
    ana("approve", pause.value["id"])
    graph.invoke(None, THREAD)
    assert shop.refunds == [1, 500]


@pytest.mark.parametrize("by_id", [False, True])
def test_a_nodes_own_interrupts_get_only_their_own_answers(shop, ana, by_id):
    graph = chain(lambda: [interrupt("before"), shop.refund(500), interrupt("after")])

    def resume(pause, value):
        state = graph.invoke(Command(resume={pause.id: value} if by_id else value), THREAD)
        return state["__interrupt__"][0] if "__interrupt__" in state else state

    (first,) = graph.invoke({"seen": []}, THREAD)["__interrupt__"]
    waiting = resume(resume(first, "one"), "too early")
    ana("approve", waiting.value["id"])
    last = resume(waiting, "for sayso")
    assert last.value == "after"
    assert resume(last, "two") == {"seen": [["one", "refunded 500", "two"]]}
    assert shop.refunds == [500]


def test_a_loop_and_a_fan_out_make_each_of_their_writes(shop):
    pay = sayso.langgraph.governed(lambda state: {"seen": [shop.refund(1)]})
    inner = StateGraph(State).add_node("pay", pay).add_edge(START, "pay").compile()
    graph = StateGraph(State).add_node("loop", pay).add_node("fan", pay).add_node("inner", inner)
    fan = [Send(node, {"seen": []}) for node in ("fan", "fan", "inner", "inner")]
    graph.add_edge(START, "loop").add_conditional_edges(
        "loop", lambda state: "loop" if len(state["seen"]) < 3 else fan
    )
    graph.add_edge("fan", END).compile(InMemorySaver()).invoke({"seen": []}, THREAD | {"max_concurrency": 1})
    assert shop.refunds == [1] * 7


def test_tool_calls_side_by_side_pause_and_replay_in_an_async_graph(shop, ana, project):
    async def run():
        async with AsyncSqliteSaver.from_conn_string(str(project.home / "graph.db")) as saver:
            graph = tool_graph(shop.gate, 1, 500, 5000).compile(saver)
            (pause,) = (await graph.ainvoke({"messages": []}, THREAD))["__interrupt__"]
            ana("approve", pause.value["id"])
            first = await graph.ainvoke(Command(resume=True), THREAD)
            start = [it.config async for it in graph.aget_state_history(THREAD) if it.next == ("tools",)][-1]
            return first, await graph.ainvoke(None, start)

    for state in asyncio.run(run()):
        assert [it.status for it in state["messages"][1:]] == ["success", "success", "error"]
    assert shop.refunds == [1, 500]


def test_no_error_handler_hands_an_unknown_outcome_to_the_model(shop, project):
    with pytest.raises(sayso.OutcomeUnknown):
        tool_graph(shop.gate, 13, handle_tool_errors=True).compile().invoke({"messages": []})
    assert shop.refunds == [13]
    assert project.log("repeat") == []


def test_a_tool_works_outside_a_graph(shop):
    refund = next(it for it in sayso.langgraph.tools(shop.gate) if it.name == "app__refund")
    assert refund.invoke({"cents": 1}) == "refunded 1"
    with pytest.raises(sayso.Waiting):
        refund.invoke({"cents": 500})


def test_a_tool_or_a_governed_helper_that_a_node_calls_twice_writes_twice(shop):
    refund = next(it for it in sayso.langgraph.tools(shop.gate) if it.name == "app__refund")
    helper = sayso.langgraph.governed(lambda: shop.refund(2))

    def node(state):
        return {"seen": [refund.invoke({"cents": 1}), refund.invoke({"cents": 1}), helper(), helper()]}

    for it in (node, sayso.langgraph.governed(node)):
        StateGraph(State).add_node("n", it).add_edge(START, "n").compile(InMemorySaver()).invoke(
            {"seen": []}, THREAD
        )
    assert shop.refunds == [1, 1, 2, 2] * 2
