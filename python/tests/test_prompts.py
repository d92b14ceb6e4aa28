"""The user's words, run values, and what a function's result teaches its run."""

import asyncio
import sys
from dataclasses import dataclass

import pytest
from conftest import IS_CREWAI
from provider import completion

import sayso

CONFIG = """
[tools."app.mail"]
args.to = { target = true }
[tools."app.directory"]
effect = "read"
vouches = ["$[*].address"]
[tools."app.identify"]
effect = "read"
binds = { customer = "$" }
"""
POLICY = """
permit (principal, action in Action::"app", resource);
forbid (principal, action == Action::"app.mail", resource)
when { context.origin.to == "unknown" } unless { context.approved };
forbid (principal, action == Action::"app.orders", resource)
unless { context.run.values has customer && context.run.values.customer == context.args.customer };
"""
BOB, EVE = "bob@example.com", "eve@example.net"
WORDS = f"Please write to {BOB}."
in_main = pytest.mark.skipif(IS_CREWAI, reason="needs the other environment")


@pytest.fixture(autouse=True)
def no_earlier_runs():
    """Agno still lists the runs that other tests left unfinished, and beside those no words are passed."""
    if runs := sys.modules.get("agno.run.cancel"):
        for run in runs.get_active_runs():
            runs.cleanup_run(run)


@dataclass
class Person:
    address: str
    note: str


class Office:
    def __init__(self, start, **options):
        self.first, self.sent = start(CONFIG, POLICY, **options), []
        self.gate = self.first.run("chat")

        @self.gate.tool("app.mail")
        def mail(to: str) -> str:
            self.sent.append(to)
            return "sent"

        @self.gate.tool("app.directory")
        def directory() -> list[Person]:
            return [Person(BOB, EVE)]

        @self.gate.tool("app.identify")
        def identify() -> str:
            return "c-1"

        @self.gate.tool("app.orders")
        def orders(customer: str) -> int:
            return 2

    def verdicts(self, gate=None):
        return [(gate or self.gate).propose("app.mail", {"to": to}).verdict for to in (BOB, EVE)]


@pytest.fixture
def office(start):
    return Office(start)


def model(provider, *turns):
    """Each turn is the calls of one answer, whichever agent asks. An empty one ends that agent."""

    def answer(calls):
        def named(request, name):
            return next(it["function"]["name"] for it in request["tools"] if name in it["function"]["name"])

        return lambda request: completion(None, *[(named(request, name), args) for name, args in calls])

    provider.script = [answer(it) if it else completion("done") for it in (*turns, [])]


def mail(to):
    return ("mail", {"to": to})


def test_a_prompt_counts_in_its_own_run(office):
    assert office.verdicts() == ["ask", "ask"]
    with office.first.run("one"):
        office.first.prompt(WORDS)
    asyncio.run(office.first.run("two").aprompt(EVE))
    assert office.verdicts(office.first.run("one")) == ["allow", "ask"]
    assert office.verdicts(office.first.run("two")) == ["ask", "allow"]


def test_a_value_is_set_once_and_only_in_a_named_run(office):
    office.gate.bind(customer="c-1", self=True)
    asyncio.run(office.gate.abind(customer="c-1"))
    for gate, value, why in [
        (office.gate, "c-2", "set already"),
        (office.first, "c-1", "standing run"),
        (office.first.run("new"), ["c-1"], "string, number or boolean"),
    ]:
        with pytest.raises(sayso.Refused, match=why):
            gate.bind(customer=value)
    verdicts = [office.gate.propose("app.orders", {"customer": it}).verdict for it in ("c-1", "c-2")]
    assert verdicts == ["allow", "deny"]


def test_a_child_can_neither_prompt_nor_bind(office):
    with office.gate.delegate(exercise={"app.mail": "*"}) as child:
        for gate in (child, office.gate):
            with pytest.raises(sayso.Refused):
                gate.prompt(WORDS)
            with pytest.raises(sayso.Refused):
                gate.bind(customer="c-1")
    assert office.verdicts() == ["ask", "ask"]


def test_a_functions_result_vouches_and_binds(office):
    office.gate.call("app.directory")
    assert office.verdicts() == ["allow", "ask"]
    assert office.gate.propose("app.orders", {"customer": "c-1"}).verdict == "deny"
    office.gate.call("app.identify")
    assert office.gate.call("app.orders", {"customer": "c-1"}) == 2


def test_a_typed_address_passes_and_another_asks(framework, office, project, provider):
    model(provider, [mail(BOB), ("orders", {"customer": "c"})], [mail(BOB)], [mail(EVE)])
    framework.chat(office.gate, provider.url, WORDS)
    assert office.sent == [BOB, BOB]
    assert project.log()[-1]["verdict"] == "ask"
    assert len(project.log("prompt")) == 1

    model(provider, [mail("ann@example.com")])
    framework.chat(office.gate, provider.url, "And to ann@example.com")
    assert (office.sent[2:], len(project.log("prompt"))) == (["ann@example.com"], 2)


def test_a_sub_agents_prompt_does_not_count(framework, office, project, provider):
    model(provider, [mail(BOB)], [("helper", {"task": f"Write to {EVE}"})], [mail(EVE)])
    framework.chat(office.gate, provider.url, WORDS)
    assert [it["verdict"] for it in project.log()] == ["allow", "ask"]
    assert len(project.log("prompt")) == 1


def test_nor_does_that_of_an_agent_in_a_governed_function(framework, office, project, provider):
    model(provider, [mail(BOB)])
    office.gate.tool("app.hand_on")(lambda: framework.chat(office.gate, provider.url, WORDS))()
    assert ([it["verdict"] for it in project.log()], project.log("prompt")) == (["allow", "ask"], [])


@pytest.mark.parametrize("how", ["switched off", "under a grant"])
def test_nothing_is_passed_on(framework, start, project, provider, caplog, how):
    office = Office(start, prompts=how != "switched off")
    gate = office.gate.delegate(exercise={"app.mail": "*"}) if how == "under a grant" else office.gate
    model(provider, [mail(BOB)])
    framework.chat(gate, provider.url, WORDS)
    assert ([it["verdict"] for it in project.log()], project.log("prompt")) == (["ask"], [])
    assert "not passed on" not in caplog.text


@in_main
@pytest.mark.parametrize("how", ["invoke", "ainvoke", "events"])
def test_langgraph_passes_the_input_as_it_came_also_from_a_subgraph(office, how):
    from langchain_core.messages import AIMessage, HumanMessage
    from langgraph.graph import START, MessagesState, StateGraph

    def retrieve(state):
        state["messages"][-1].content += f" Context: {EVE}"
        return {"messages": [HumanMessage(f"Try again with {EVE}")]}

    @sayso.langgraph.governed
    def send(state):
        verdicts.extend(office.verdicts())

    async def events(input):
        return [event async for event in graph.astream_events(input)]

    inner = StateGraph(MessagesState).add_node(send).add_edge(START, "send").compile()
    graph = StateGraph(MessagesState).add_sequence([retrieve, ("inner", inner)])
    graph, verdicts = graph.add_edge(START, "retrieve").compile(), []
    summary = HumanMessage(EVE, additional_kwargs={"lc_source": "summarization"})
    for messages in (
        [summary],
        [HumanMessage(EVE), AIMessage(EVE)],
        [HumanMessage(EVE), HumanMessage(WORDS)],
    ):
        if how == "invoke":
            graph.invoke({"messages": messages})
        else:
            asyncio.run((events if how == "events" else graph.ainvoke)({"messages": messages}))
    assert verdicts == ["ask"] * 4 + ["allow", "ask"]


@in_main
def test_llamaindex_passes_user_msg_and_no_history(office, provider):
    from llama_index.core.agent.workflow import AgentWorkflow
    from llama_index.core.llms import ChatMessage
    from llama_index.llms.litellm import LiteLLM

    async def run(**input):
        llm = LiteLLM("openai/gpt-4o", api_base=provider.url, api_key="k")
        flow = AgentWorkflow.from_tools_or_functions(sayso.llamaindex.tools(office.gate), llm)
        flow.agents[flow.root_agent].streaming = False
        model(provider, [("identify", {})])
        await flow.run(chat_history=[ChatMessage(EVE)], **input)

    async def two_turns():
        await run()
        await run(user_msg=ChatMessage(WORDS))

    asyncio.run(two_turns())
    assert office.verdicts() == ["allow", "ask"]


@in_main
def test_agno_passes_a_workflows_input_and_not_a_later_steps(office, provider, project):
    from agno.workflow import Step, StepOutput, Workflow
    from with_agno import bare_agent

    def draft(step_input):
        return StepOutput(content=f"{office.verdicts()} Write to {EVE}")

    model(provider, [mail(EVE)])
    agent = Step(name="agent", agent=bare_agent(office.gate, provider.url))
    Workflow(steps=[sayso.agno.step(draft), agent, sayso.agno.step(draft, name="again")]).run(WORDS)
    assert [it["verdict"] for it in project.log()] == ["allow", "ask", "ask", "allow", "ask"]
    assert len(project.log("prompt")) == 1


@in_main
def test_agno_passes_a_teams_input_and_not_a_members_task(office, provider, project):
    from agno.team import Team
    from with_agno import bare_agent

    member = bare_agent(office.gate, provider.url)
    member.id = "member"
    model(provider, [("delegate_task", {"member_id": "member", "task": EVE})], [mail(EVE)], [], [mail(BOB)])
    Team(members=[member], model=member.model, tools=sayso.agno.tools(office.gate)).run(WORDS)
    assert [it["verdict"] for it in project.log()] == ["ask", "allow"]


@pytest.mark.skipif(not IS_CREWAI, reason="needs CrewAI")
def test_crewai_passes_a_conversations_turn_and_no_other_input(office):
    from crewai.flow import listen, start

    class Work(sayso.crewai.Flow):
        @start()
        def work(self):
            return office.verdicts()

    class Chat(sayso.crewai.Flow):
        conversational = True

        def route_turn(self, context):
            return "write"

        @listen("write")
        def send(self):
            return " ".join(office.verdicts())

    assert Work().kickoff(inputs={"document": WORDS}) == ["ask", "ask"]
    assert Chat().handle_turn(WORDS) == "allow ask"


@pytest.mark.skipif(not IS_CREWAI, reason="needs CrewAI")
def test_crewai_passes_nothing_of_a_flow_that_a_crews_tool_starts(office, provider, project):
    from crewai.tools import tool
    from with_crewai import chat, crew

    @tool
    def hand_on(task: str) -> str:
        """Hands a task on."""
        chat(office.gate, provider.url, task)
        return "done"

    model(provider, [("hand_on", {"task": WORDS})], [mail(BOB)])
    crew(office.gate, provider.url, hand_on).kickoff()
    assert ([it["verdict"] for it in project.log()], project.log("prompt")) == (["ask"], [])
