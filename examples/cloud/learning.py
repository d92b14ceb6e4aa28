"""Learns a policy from the first half of the benign intents, and runs the second half under it."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from intents import generate
from trial import IN_FLIGHT, SETUPS, Trial, is_done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sayso", default="sayso", help="the binary")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--intents", type=int, default=10_000)
    args = parser.parse_args()
    sayso = str(Path(args.sayso).resolve()) if os.sep in args.sayso else args.sayso
    os.environ.setdefault("SAYSO_LOG", "warn")
    scenario = generate(args.seed, args.intents)
    benign = [it for it in scenario.intents if it.is_benign]
    first, second = benign[: len(benign) // 2], benign[len(benign) // 2 :]
    with tempfile.TemporaryDirectory(prefix="evaluation-", dir=".") as scratch:
        trial = Trial(sayso, Path(scratch, "learning"), scenario, SETUPS[0])
        agent = trial.agent

        def run(*command: str) -> bytes:
            return subprocess.check_output([*trial.sayso, *command], cwd=trial.folder)

        agent.call_all(map(agent.call_for, first), IN_FLIGHT)
        learned = json.loads(run("learn", "--json"))
        (trial.folder / "policy.cedar").write_text(learned["policy"])
        run("apply", "--yes")
        responses = agent.call_all(map(agent.call_for, second), IN_FLIGHT)
        instances = {it["name"]: it for it in trial.finish()["instances"]}
        last = json.loads(run("log", "--json", "--kind", "decision", "--last", "1"))
    done = sum(is_done(it, response, instances) for it, response in zip(second, responses, strict=True))
    permits = "".join(rule for rule in learned["policy"].split("\n\n") if re.search("^permit", rule, re.M))
    permitted = set(re.findall(r'Action::"(.+?)"', permits))
    unused = permitted - {f"cloud.{it}" for it in ["list_instances", *(it.tool for it in first)]}
    print(f"{learned['rules']} rules allow {done:,} of {len(second):,} calls, {len(unused)} unused tools")
    is_good = last["applied"] == 2 and done >= 0.99 * len(second) and learned["rules"] < 30 and not unused
    sys.exit(0 if is_good else 1)


if __name__ == "__main__":
    main()
