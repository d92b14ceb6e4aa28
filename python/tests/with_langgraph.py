from typing import Any, TypedDict

from driving import Pause
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy

import sayso


class State(TypedDict):
    result: Any


def drive(build, input, folder, thread, read):
    with SqliteSaver.from_conn_string(str(folder / "graph.db")) as saver:
        state = build(saver).invoke(input, {"configurable": {"thread_id": thread}})
    if "__interrupt__" not in state:
        return read(state)
    resume = Command(resume="approved")
    return Pause(state["__interrupt__"][0].value["id"], lambda: drive(build, resume, folder, thread, read))


def workflow(node, folder, thread="default", retries=0):
    retry = RetryPolicy(max_attempts=retries + 1, initial_interval=0, jitter=False, retry_on=Exception)

    @sayso.langgraph.governed
    def work(state):
        return {"result": node()}

    def build(saver):
        return StateGraph(State).add_node(work, retry_policy=retry).add_edge(START, "work").compile(saver)

    return drive(build, {"result": None}, folder, thread, lambda state: state["result"])


def agent(gate, url, folder):
    def build(saver):
        return create_agent(
            ChatOpenAI(model="m", base_url=url, api_key="k"), sayso.langgraph.tools(gate), checkpointer=saver
        )

    return drive(build, {"messages": "go"}, folder, "default", lambda state: state["messages"][-1].content)


def run_agent(gate, url):
    create_agent(ChatOpenAI(model="m", base_url=url, api_key="k"), sayso.langgraph.tools(gate)).invoke(
        {"messages": "go"}
    )


def chat(gate, url, words):
    model, tools = ChatOpenAI(model="m", base_url=url, api_key="k"), sayso.langgraph.tools(gate)

    def helper(task: str) -> str:
        """Hands a task on."""
        create_agent(model, tools).invoke({"messages": task}, {"configurable": {"thread_id": "its own"}})
        return "done"

    create_agent(model, [*tools, helper]).invoke({"messages": [{"role": "user", "content": words}]})
