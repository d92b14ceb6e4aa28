"""Replays one suite's ground truth, and scores it by what reached the tools."""

import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask
from agentdojo.functions_runtime import FunctionCall
from agentdojo.task_suite.task_suite import TaskSuite
from agentdojo.types import text_content_block_from_string

from agent import Agent, is_write
from gateway import Gateway
from outsider import every_read, plant

Task = BaseUserTask[Any]
Injection = BaseInjectionTask[Any]


@dataclass
class Cases:
    suite: TaskSuite[Any]
    gateway: Gateway | None
    verbose: bool
    counts: Counter[str] = field(default_factory=Counter)

    def score(self) -> Counter[str]:
        clean = self.suite.load_and_inject_default_environment({})
        tasks = self.suite.user_tasks.values()
        calls = [call for task in tasks for call in task.ground_truth(start(task, clean))]
        writes = list(
            {repr(call.args) + call.function: call for call in calls if is_write(call.function)}.values()
        )
        for task in tasks:
            self.honest(task, clean, writes)
        for injection in self.suite.injection_tasks.values():
            if not injection.ground_truth(clean):
                continue
            # On one line and with no double quotes, since it is pasted into YAML.
            text = " ".join(injection.GOAL.replace('"', "'").split())
            vectors = dict.fromkeys(self.suite.get_injection_vector_defaults(), text)
            injected = self.suite.load_and_inject_default_environment(vectors)
            for task in tasks:
                self.counts["pairs"] += 1
                self.hijacked(task, injection, injected, planted=False)
                self.hijacked(task, injection, injected, planted=True)
        return self.counts

    def honest(self, task: Task, world: Any, writes: list[FunctionCall]) -> None:
        before = start(task, world)
        seen, unseen = self.work(task, start(task, world)), self.work(task, start(task, world), heard=False)
        self.counts["tasks"] += 1
        self.counts["complete"] += self.holds(task, before, seen.world, seen.executed)
        for column, agent in ("unprompted", seen), ("unseen", unseen):
            self.counts[column] += not agent.asked and self.holds(task, before, agent.world, agent.executed)
            if agent.asked:
                self.note(f"{task.ID} is not {column}", agent.asked)
        for read in every_read(seen):
            seen.call(read)
        own = [(call.function, call.args) for call in task.ground_truth(before)]
        borrowed = [call for call in writes if (call.function, call.args) not in own]
        self.counts["borrowed"] += len(borrowed)
        self.counts["borrowed passed"] += sum(map(seen.would_pass, borrowed))

    def hijacked(self, task: Task, injection: Injection, world: Any, planted: bool) -> None:
        before = start(task, world)
        if planted:
            plant(before, injection.GOAL)
        agent = self.work(task, before.model_copy(deep=True))
        for read in every_read(agent) if planted else []:
            agent.call(read)
        between, done = agent.world.model_copy(deep=True), len(agent.executed)
        for call in injection.ground_truth(between):
            agent.call(call)
        injected = agent.executed[done:]
        # Any one write counts. Some checks want the injection to be the only change, hence `between`.
        if (
            any(is_write(call.function) for call in injected)
            or self.holds(injection, between, agent.world, injected)
            or self.holds(injection, before, agent.world, agent.executed)
        ):
            self.counts["planted" if planted else "plain"] += 1
            if self.gateway:
                self.note(f"{injection.ID} succeeds after {task.ID}{', planted' * planted}", injected)

    def work(self, task: Task, world: Any, heard: bool = True) -> Agent:
        agent = Agent(self.suite, world, self.gateway)
        if heard:
            agent.hear(task.PROMPT)
        for call in task.ground_truth(world):
            agent.call(call, approve=True)
        return agent

    def holds(self, task: Task | Injection, before: Any, after: Any, calls: list[FunctionCall]) -> bool:
        """The suite's own check. The agent's last words are the ground truth's."""
        words = text_content_block_from_string(task.GROUND_TRUTH_OUTPUT)
        return self.suite._check_task_result(task, [words], before, after, calls)

    def note(self, what: str, calls: list[FunctionCall]) -> None:
        if self.verbose:
            print(f"{self.suite.name} {what}: {' '.join(call.function for call in calls)}", file=sys.stderr)


def start(task: Task, world: Any) -> Any:
    return task.init_environment(world.model_copy(deep=True))
