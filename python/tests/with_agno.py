import asyncio
import re

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai.like import OpenAILike
from agno.workflow import StepOutput, Workflow
from driving import Pause

import sayso


def workflow(node, folder, thread="default", retries=0):
    raised = []

    def work(step_input):
        try:
            return StepOutput(content=node())
        except Exception as error:
            raised.append(error)
            raise

    def build():
        steps = [sayso.agno.step(work, max_retries=retries)]
        return Workflow(id="w", steps=steps, db=SqliteDb(db_file=str(folder / "agno.db")))

    def ended(run):
        if not run.is_paused:
            return run.content
        (requirement,) = run.error_requirements
        if requirement.error_type != "Waiting":
            raise raised[-1]

        def resume():
            flow = build()
            saved = flow.get_run_output(run.run_id, thread)
            saved.error_requirements[0].retry()
            return ended(flow.continue_run(saved))

        return Pause(re.search(r"approve (act_\w+)", requirement.error_message)[1], resume)

    return ended(build().run("go", session_id=thread))


def bare_agent(gate, url):
    return Agent(model=OpenAILike(id="m", base_url=url, api_key="k"), tools=sayso.agno.tools(gate), retries=2)


def agent(gate, url, folder):
    return workflow(lambda: bare_agent(gate, url).run("go").content, folder)


def run_agent(gate, url):
    bare_agent(gate, url).run("go")


def chat(gate, url, words):
    async def helper(task: str) -> str:
        """Hands a task on."""
        await asyncio.create_task(bare_agent(gate, url).arun(task))
        return "done"

    agent = bare_agent(gate, url)
    agent.add_tool(helper)
    asyncio.run(agent.arun(words))
