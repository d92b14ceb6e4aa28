"""Prints the routing tables of docs/evaluation.md. It exits with 1 if a baseline completes more."""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
APPROVERS = {"travel": "traveller", "incident": "oncall", "coding": "maintainer", "data": "steward"}
# Adaptive routing with every gain at 0. It is a harder baseline than the other two.
THRIFTY = "reuse unless barred"
ROUTINGS = ["adaptive", "always-reuse", "always-delegate", THRIFTY]
SECONDS_A_TOKEN = 10e-6
PROMPT_TOKENS = 100


@dataclass
class Outcome:
    is_complete: bool
    tokens: int
    seconds: float


@dataclass
class Task:
    estimate: int
    tokens: int
    cost: int
    handover: int
    gain: float
    needs: list[int]
    is_protected: bool
    is_optional: bool = False


class Model(BaseHTTPRequestHandler):
    """Takes the tokens that a task's instructions give, and time for them. Cut short, it has no answer."""

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        brief = json.loads(request["messages"][1]["content"])
        tokens, handover = json.loads(brief["instructions"])
        wanted = tokens + handover * brief["delegated"] - PROMPT_TOKENS
        written = min(wanted, request["max_completion_tokens"])
        time.sleep(written * SECONDS_A_TOKEN)
        message = {"content": '{"ok": true}' if written == wanted else "{"}
        usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": written}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": message}], "usage": usage}).encode())


def generate(dice: random.Random) -> list[Task]:
    """The router is told the estimates, costs and gains. It is not told how far off they are."""
    overrun, has_secrets = dice.uniform(0.8, 2.0), dice.random() < 0.3
    tasks: list[Task] = []
    for at in range(dice.randint(6, 20)):
        estimate, cost = dice.randint(400, 1500), dice.randint(200, 600)
        tokens, handover = estimate * overrun * dice.uniform(0.7, 1.3), cost * dice.uniform(0.7, 1.3)
        gain = round(dice.uniform(0.2, 0.6), 2) if dice.random() < 0.5 else 0
        needs = dice.sample(range(at), min(at, dice.choice([0, 1, 1, 2])))
        is_protected = has_secrets and dice.random() < 0.2
        tasks.append(Task(estimate, round(tokens), cost, round(handover), gain, needs, is_protected))
    needed = {at for task in tasks for at in task.needs}
    for at, task in enumerate(tasks):
        task.is_optional = at not in needed and not task.is_protected and dice.random() < 0.3
    return tasks


def workload(tasks: list[Task], slack: float) -> str:
    """Its budget is `slack` times the least that its required tasks can be done for."""
    least = sum(it.tokens + it.handover * it.is_protected for it in tasks if not it.is_optional)
    lines = [
        "name = 'graph'\ncaller = 'agent'\nworkers.own.model = 'open'\nartifacts.done.fields.ok = 'boolean'",
        "child.headroom = 5\ngrant.exercise.'model.open' = '*'\ngrant.delegate.'*' = '*'",
        f"grant.budget.tokens = {round(least * slack)}",
    ]
    for at, task in enumerate(tasks):
        lines += [
            f"[tasks.t{at}]\nreturns = 'done'\ninstructions = '{[task.tokens, task.handover]}'",
            f"estimate = {task.estimate}\ncost = {task.cost}\ngain = {task.gain}",
            f"needs = {[f't{it}' for it in task.needs]}\noptional = {json.dumps(task.is_optional)}",
            "uses.'model.protected' = '*'" * task.is_protected,
        ]
    return "\n".join(lines)


class Project:
    def __init__(self, sayso: Path, folder: Path) -> None:
        self.sayso, self.folder = sayso, folder

    def command(self, *args: str, token: str = "") -> str:
        env = os.environ | {"SAYSO_STORE": str(self.folder / "store/store.db"), "SAYSO_TOKEN": token}
        done = subprocess.run([self.sayso, *args], cwd=self.folder, env=env, capture_output=True, text=True)
        if done.returncode > 1:
            sys.exit(done.stderr)
        return done.stdout.splitlines()[-1]

    def run(self, text: str, routing: str, approver: str = "") -> Outcome:
        if routing == THRIFTY:
            text, routing = re.sub(r"(?m)^(gain|isolate) = .*", "", text), "adaptive"
        (self.folder / "workload.toml").write_text(text)
        seconds = 0.0
        for start in (["--new"], []):
            began = time.monotonic()
            report: Any = json.loads(
                self.command("run", "workload.toml", "--json", "--routing", routing, *start)
            )
            seconds += time.monotonic() - began
            if report["state"] != "waiting":
                break
            token = self.command("key", "add", "--approver", approver)
            self.command("approve", report["waiting"][0]["calls"][0]["id"], token=token)
        return Outcome(report["state"] == "succeeded", int(report["used"].get("tokens", 0)), seconds)


def heading(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def compare_examples(sayso: Path, scratch: Path) -> bool:
    heading("Tokens and seconds", *ROUTINGS)
    is_best = True
    for name, approver in APPROVERS.items():
        text = (EXAMPLES / name / "workload.toml").read_text()
        # As written, a root has too few slots to delegate everything, and may not delegate its write.
        tight = re.sub(r"(?m)^delegate = .*", "delegate.'*' = '*'", text).replace("children = 4", "")
        loose = re.sub(r"(tokens = \d+)", r"\g<1>0", tight)
        for budget, edited in [("as written", text), ("tight", tight), ("loose", loose)]:
            outcomes = []
            for routing in ROUTINGS:
                folder = Path(tempfile.mkdtemp(dir=scratch), name)
                shutil.copytree(EXAMPLES / name, folder, ignore=shutil.ignore_patterns("state"))
                (folder / "sayso.toml").write_text("notify = []\n" + (folder / "sayso.toml").read_text())
                outcomes.append(Project(sayso, folder).run(edited, routing, approver))
            cells = [
                f"{it.tokens:,}, {it.seconds:.2f} s" if it.is_complete else "not completed" for it in outcomes
            ]
            print(f"| {name}, {budget} | {' | '.join(cells)} |", flush=True)
            is_best &= outcomes[0].is_complete
    return is_best


def compare_graphs(
    sayso: Path, scratch: Path, graphs: list[list[Task]], slacks: dict[str, list[float]]
) -> bool:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    model = (
        f"url = 'http://127.0.0.1:{server.server_port}/v1'\nbytes_per_token = 8\nmax_output_tokens = 8000\n"
    )

    def compare(tasks: list[Task], slack: float) -> list[Outcome]:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        (folder / "sayso.toml").write_text(f"policy = 'p'\n[models.open]\n{model}[models.protected]\n{model}")
        (folder / "p").write_text("permit (principal, action, resource);")
        project = Project(sayso, folder)
        project.command("apply")
        return [project.run(workload(tasks, slack), routing) for routing in ROUTINGS]

    heading("Budget", "Routing", "Completed", "Of those with no protected task", "Tokens", "Seconds")
    is_best, plain = True, [not any(task.is_protected for task in tasks) for tasks in graphs]
    for budget, slack in slacks.items():
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(compare, graphs, slack))
        by_all = [outcomes for outcomes in results if all(it.is_complete for it in outcomes)]
        completed = [[outcomes[at].is_complete for outcomes in results] for at in range(len(ROUTINGS))]
        for at, routing in enumerate(ROUTINGS):
            tokens = statistics.mean([it[at].tokens for it in by_all] or [0])
            seconds = statistics.mean([it[at].seconds for it in by_all] or [0])
            of_plain = sum(done and is_plain for done, is_plain in zip(completed[at], plain, strict=True))
            counts = f"{sum(completed[at])} of {len(graphs)} | {of_plain} of {sum(plain)}"
            name = f"{budget} (all complete {len(by_all)})" if at == 0 else ""
            print(f"| {name} | {routing} | {counts} | {tokens:,.0f} | {seconds:.3f} |", flush=True)
        is_best &= sum(completed[0]) >= max(map(sum, completed[1:3]))
    server.shutdown()
    return is_best


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sayso", type=Path, default=shutil.which("sayso"), required=not shutil.which("sayso")
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--graphs", type=int, default=200)
    parser.add_argument("--no-examples", action="store_true")
    args = parser.parse_args()
    dice, sayso = random.Random(args.seed), args.sayso.resolve()
    graphs = [generate(dice) for _ in range(args.graphs)]
    slacks = {"loose": [4.0] * args.graphs, "tight": [dice.uniform(1.0, 1.5) for _ in graphs]}
    with tempfile.TemporaryDirectory() as scratch:
        is_best = args.no_examples or compare_examples(sayso, Path(scratch))
        return int(not (compare_graphs(sayso, Path(scratch), graphs, slacks) and is_best))


if __name__ == "__main__":
    sys.exit(main())
