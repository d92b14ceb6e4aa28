from crewai import LLM, Agent, Crew, Task
from crewai.flow import start
from crewai.flow.async_feedback import HumanFeedbackPending
from crewai.flow.persistence import SQLiteFlowPersistence
from crewai.tools import tool
from driving import Pause

import sayso


def drive(flow, folder, thread="default"):
    def ended(result):
        if not isinstance(result, HumanFeedbackPending):
            return result
        resume = lambda: ended(flow.from_pending(thread, saved()).resume("approved"))  # noqa: E731
        return Pause(result.callback_info["id"], resume)

    def saved():
        return SQLiteFlowPersistence(str(folder / "flow.db"))

    return ended(flow(persistence=saved()).kickoff(inputs={"id": thread}))


def workflow(node, folder, thread="default", retries=0):
    """A flow has no retries of its own."""

    class Work(sayso.crewai.Flow):
        @start()
        def work(self):
            return node()

    return drive(Work, folder, thread)


def crew(gate, url, *more):
    model = LLM(model="openai/gpt-4o", base_url=url, api_key="k")
    tools = [*sayso.crewai.tools(gate), *more]
    worker = Agent(role="worker", goal="work", backstory="none", llm=model, tools=tools, max_retry_limit=3)
    return Crew(
        agents=[worker], tasks=[Task(description="go", expected_output="a word", agent=worker)], cache=True
    )


def agent(gate, url, folder):
    return workflow(lambda: crew(gate, url).kickoff().raw, folder)


def run_agent(gate, url):
    crew(gate, url).kickoff()


def chat(gate, url, words):
    def run(words, *more):
        class Work(sayso.crewai.Flow):
            @start()
            def work(self):
                crew(gate, url, *more).kickoff()

        Work().kickoff(inputs={"user_message": words})

    @tool
    def helper(task: str) -> str:
        """Hands a task on."""
        run(task)
        return "done"

    run(words, helper)
