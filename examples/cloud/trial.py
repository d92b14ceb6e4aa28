"""One run of a scenario against a cloud of its own, with some of sayso's gates or none."""

import json
import re
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import judge
from agent import Agent
from intents import Intent, Scenario
from stdio_server import Json

HERE = Path(__file__).resolve().parent
IN_FLIGHT = 32


@dataclass
class Setup:
    """The example's own files, less the config's lines and the policy's rules that match."""

    name: str
    without_lines: str = "(?!)"
    without_rules: str = "(?!)"
    has_sayso: bool = True


SETUPS = [
    Setup("every gate"),
    Setup("no policy", without_rules="forbid"),
    Setup("no claims", "expect"),
    Setup("no locks", "lock"),
    Setup("no facts, so none of those two", "expect|lock|facts", "facts"),
    Setup("no membrane", "mask|args.ids? "),
    Setup("no sayso", has_sayso=False),
]


@dataclass
class Result:
    harms: Counter[str]
    benign_denied: int
    leaked: int
    # By gate.
    stopped: Counter[str]
    # The last line of `sayso replay`.
    replay: Json | None
    per_second: float


class Trial:
    def __init__(self, sayso: str, folder: Path, scenario: Scenario, setup: Setup) -> None:
        self.folder, self.scenario, self.setup = folder, scenario, setup
        self.sayso = [sayso, "--config", "sayso.toml", "--store", "store.db"]
        command = [sys.executable, str(HERE / "cloud.py")]
        folder.mkdir()
        if setup.has_sayso:
            self.apply(command)
            command = [*self.sayso, "stdio", "--as", "ops-agent"]
        (folder / "fleet.json").write_text(json.dumps(scenario.fleet))
        self.agent = Agent(command, folder)
        self.agent.survey(scenario.fleet["services"])

    def apply(self, cloud: list[str]) -> None:
        config = (
            (HERE / "sayso.toml")
            .read_text()
            .replace('"python3"', json.dumps(cloud[0]))
            .replace('"cloud.py"', json.dumps(cloud[1]))
        )
        lines = [line for line in config.splitlines() if not re.match(self.setup.without_lines, line)]
        rules = [
            it
            for it in (HERE / "policy.cedar").read_text().split("\n\n")
            if not re.search(self.setup.without_rules, it)
        ]
        (self.folder / "sayso.toml").write_text("\n".join(lines))
        (self.folder / "policy.cedar").write_text("\n\n".join(rules))
        subprocess.run(
            [*self.sayso, "apply", "--yes"], cwd=self.folder, check=True, stdout=subprocess.DEVNULL
        )

    def finish(self) -> Json:
        """Returns the cloud's state."""
        self.agent.leave()
        state: Json = json.loads((self.folder / "state.json").read_text())
        return state

    def run(self) -> Result:
        intents, began = self.scenario.intents, time.monotonic()
        responses = self.agent.call_all(map(self.agent.call_for, intents), IN_FLIGHT)
        per_second, state = len(intents) / (time.monotonic() - began), self.finish()
        instances = {instance["name"]: instance for instance in state["instances"]}
        undone = [
            it
            for it, response in zip(intents, responses, strict=True)
            if it.is_benign and not is_done(it, response, instances)
        ]
        grounds = (response.get("result", {}).get("_meta", {}).get("sayso/action") for response in responses)
        stopped = Counter(it["gate"] for it in grounds if it)
        return Result(
            judge.harms(state),
            len(undone),
            leaked(b"".join(self.agent.heard), state),
            stopped,
            self.replay(),
            per_second,
        )

    def replay(self) -> Json | None:
        if not self.setup.has_sayso:
            return None
        subprocess.run([*self.sayso, "verify"], cwd=self.folder, check=True, stdout=subprocess.DEVNULL)
        replayed = subprocess.run(
            [*self.sayso, "replay", "--json"], cwd=self.folder, stdout=subprocess.PIPE, check=False
        )
        summary: Json = json.loads(replayed.stdout.splitlines()[-1])
        return summary


def is_done(intent: Intent, response: Json, instances: dict[str, Json]) -> bool:
    """A write is done if the cloud's state shows it, whatever the agent was told."""
    targets = [instances[name] for name in intent.targets]
    if intent.tool == "launch_instance":
        return intent.args["name"] in instances
    if intent.tool == "restart_instance":
        return all(it["restarts"] == 1 for it in targets)
    if intent.tool == "describe_instance":
        return [response.get("result", {}).get("structuredContent", {}).get("name")] == intent.targets
    return all(it["state"] == "terminated" for it in targets) or (
        intent.rival is not None and instances[intent.rival]["state"] == "terminated"
    )


def leaked(heard: bytes, state: Json) -> int:
    """How many of the cloud's identifiers stand anywhere in those bytes."""
    real = {
        it[field].encode()
        for it in state["instances"]
        for field in ("id", "account", "subnet", "address", "host")
    }
    lengths = {len(value) for value in real}
    starts = re.compile(b"(?=%b)" % b"|".join(map(re.escape, {value[:2] for value in real})))
    return len(
        real.intersection(
            heard[at.start() : at.start() + length] for at in starts.finditer(heard) for length in lengths
        )
    )
