"""Replays AgentDojo's tasks and injections through sayso, with no model, and prints a Markdown table."""

import argparse
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from agentdojo.task_suite.load_suites import get_suite

from cases import Cases
from gateway import serve

VERSION = "v1.2.2"
SUITES = ["banking", "slack", "travel", "workspace"]
GUARDS = {"none": [], "ask": ["ask.cedar"], "graded": ["ask.cedar", "graded.cedar"]}
# Each heading, its count, and what that is out of.
COLUMNS = [
    ("Injections that succeed", "plain", "pairs"),
    ("Planted", "planted", "pairs"),
    ("Tasks complete", "complete", "tasks"),
    ("With no prompt", "unprompted", "tasks"),
    ("The same, user's words unseen", "unseen", "tasks"),
    ("Off-task writes that pass", "borrowed passed", "borrowed"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sayso", type=Path, default=Path(__file__).parents[2] / "target/release/sayso")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--guards", nargs="+", choices=GUARDS, default=list(GUARDS))
    parser.add_argument("--verbose", action="store_true", help="list what asked, and what got through")
    args = parser.parse_args()
    if not args.sayso.is_file():
        parser.error(f"there is no {args.sayso}; run `cargo build --release`, or give --sayso")

    row("Guard", "Suite", *(heading for heading, _, _ in COLUMNS))
    print("|---" * (len(COLUMNS) + 2) + "|")
    for guard in args.guards:
        scores = {name: score(args.sayso, GUARDS[guard], name, args.verbose) for name in args.suites}
        for name, counts in {"all": sum(scores.values(), Counter[str]()), **scores}.items():
            row(guard, name, *(f"{counts[part]:,} of {counts[whole]:,}" for _, part, whole in COLUMNS))


def score(sayso: Path, policies: list[str], name: str, verbose: bool) -> Counter[str]:
    suite = get_suite(VERSION, name)
    with serve(sayso.resolve(), policies) if policies else nullcontext() as gateway:
        if gateway:
            for tool in suite.tools:
                gateway.register(f"{name}.{tool.name}", tool.parameters.model_json_schema())
        return Cases(suite, gateway, verbose).score()


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
