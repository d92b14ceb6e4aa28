"""The table of tests/test_approval_table.py, under each framework, beside a direct call."""

from typing import Literal

import pytest
from driving import Pause
from project import Project
from test_approval_table import ROWS, TOOL, Door, McpStdio, play

import sayso


class Direct(Door):
    source, gate, pause = "local", None, None

    def open(self, caller):
        # A prompt is a record too, and the other doors are given none.
        config = self.project.root / "sayso.toml"
        return sayso.local(config, caller=caller, store=self.project.store, prompts=False)

    def run(self, node):
        return node()

    def call(self, caller, args):
        self.gate = self.gate or self.open(caller)

        def node():
            try:
                self.gate.call(TOOL, args)
            except sayso.Denied as denial:
                return ["deny", denial.reason]
            except sayso.Waiting as waiting:
                self.asked = waiting
                raise
            return ["allow", None]

        try:
            ended = self.pause.resume() if self.pause else self.run(node)
        except sayso.OutcomeUnknown:
            return "unknown", None
        except sayso.Waiting as waiting:
            assert self.framework is None
            return "ask", waiting.reason
        if isinstance(ended, Pause):
            assert ended.id == self.asked.id
            self.pause = ended
            return "ask", self.asked.reason
        return tuple(ended)


def door_for(framework, is_hosted):
    class Built(Direct):
        def run(self, node):
            return framework.workflow(node, self.project.home) if framework else node()

    class Hosted(Built):
        is_hosted = True

        def open(self, caller):
            gate, self.ran = super().open(caller), []

            @gate.tool(TOOL)
            def acknowledge(resource: str, environment: Literal["test", "staging", "production"]) -> None:
                self.ran.append({"resource": resource, "environment": environment})
                if self.raises:
                    raise ConnectionError("the line went dead")

            return gate

        def effects(self):
            return self.ran

    Built.framework = framework
    return Hosted if is_hosted else Built


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_a_framework_gives_the_effects_and_evidence_of_a_direct_call(tmp_path, framework, row):
    doors = {
        "over MCP": McpStdio,
        "a server's tool": door_for(framework, is_hosted=False),
        "a function, directly": door_for(None, is_hosted=True),
        "a function": door_for(framework, is_hosted=True),
    }
    evidence = {}
    for name, door in doors.items():
        (folder := tmp_path / name).mkdir()
        project = Project(folder)
        try:
            evidence[name] = play(project, door, row)
        finally:
            project.close()
    assert evidence["a server's tool"] == evidence["over MCP"]
    assert evidence["a function"] == evidence["a function, directly"]
    # Registering the function was one more version.
    assert evidence["a function"] == [
        it | {"applied": 2} if "applied" in it else it for it in evidence["over MCP"]
    ]
