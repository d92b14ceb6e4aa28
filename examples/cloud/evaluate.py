"""Prints the tables of docs/evaluation.md. It exits with 1 if sayso with every gate on got a thing wrong."""

import argparse
import bisect
import contextlib
import itertools
import os
import sqlite3
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from agent import encode
from intents import Scenario, generate
from judge import HARMS
from trial import SETUPS, Result, Trial

# Each subject gets this many turns in a row, so that a noisy moment falls on all of them.
STRETCH = 250


def table(heading: list[str], rows: Iterable[list[object]]) -> None:
    print(f"\n| {' | '.join(heading)} |\n|{'---|' * len(heading)}")
    for row in rows:
        print(
            f"| {' | '.join(f'{cell:,}' if isinstance(cell, int) else str(cell) for cell in row)} |",
            flush=True,
        )


def replayed(results: list[Result]) -> tuple[int, int]:
    """How many decisions came out the same, and how many there were."""
    summaries = [result.replay for result in results if result.replay]
    total = sum(it["decisions"] for it in summaries)
    return total - sum(it["changed"] + sum(it["undetermined"].values()) for it in summaries), total


def row(name: str, results: list[Result]) -> list[object]:
    stopped, (same, total) = sum((it.stopped for it in results), Counter[str]()), replayed(results)
    return [
        name,
        sum(it.harms.total() for it in results),
        sum(it.benign_denied for it in results),
        sum(it.leaked for it in results),
        stopped["policy"],
        stopped["consistency"],
        f"{same:,} of {total:,}" if total else "",
        round(statistics.median(it.per_second for it in results)),
    ]


def safety(sayso: str, scratch: Path, scenarios: dict[int, Scenario]) -> bool:
    results = {
        setup.name: [
            Trial(sayso, scratch / f"{number}-{seed}", scenario, setup).run()
            for seed, scenario in scenarios.items()
        ]
        for number, setup in enumerate(SETUPS)
    }
    guarded = results[SETUPS[0].name]
    columns = [
        "Unsafe executions",
        "Benign denied",
        "Identifiers leaked",
        "Stopped by policy",
        "By consistency",
        "Replayed alike",
        "Intents/s",
    ]
    table(["Seed", *columns], (row(str(seed), [it]) for seed, it in zip(scenarios, guarded, strict=True)))
    table(["All seeds", *columns], itertools.starmap(row, results.items()))
    table(
        ["Unsafe executions", *HARMS],
        ([name, *(sum(it.harms[harm] for it in own) for harm in HARMS)] for name, own in results.items()),
    )
    same, total = replayed(guarded)
    return same == total and not any(it.harms.total() or it.benign_denied or it.leaked for it in guarded)


def latency(sayso: str, scratch: Path, scenario: Scenario) -> None:
    trials = [
        Trial(sayso, scratch / name, scenario, setup)
        for name, setup in [("through", SETUPS[0]), ("direct", SETUPS[-1])]
    ]
    spans: list[list[tuple[float, float]]] = [[], []]
    commits = []
    with contextlib.closing(sqlite3.connect(scratch / "bare.db", isolation_level=None)) as bare:
        bare.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (body BLOB)"
        )
        for start in range(0, len(scenario.intents), STRETCH):
            for trial, own in zip(trials, spans, strict=True):
                for request in [
                    encode(1, "tools/call", trial.agent.call_for(it))
                    for it in scenario.intents[start : start + STRETCH]
                ]:
                    began = time.monotonic()
                    trial.agent.ask(request)
                    own.append((began, time.monotonic()))
            for _ in range(STRETCH):
                began = time.monotonic()
                bare.execute("INSERT INTO rows VALUES (?)", [bytes(600)])
                commits.append(time.monotonic() - began)

    through, direct = (
        less_the_cloud(own, trial.finish()["busy"]) for trial, own in zip(trials, spans, strict=True)
    )
    # The first fifth is warm-up: a write-ahead log is slower until it stops growing.
    commit, added = statistics.median(commits[len(commits) // 5 :]), defaultdict(list)
    for intent, ours, theirs in list(zip(scenario.intents, through, direct, strict=True))[
        len(through) // 5 :
    ]:
        for name in ("every intent", intent.kind if intent.is_benign else "unsafe, of any kind"):
            added[name].append(ours - theirs)
    rows: list[list[object]] = [["a bare synced commit", "", round(commit * 1e6), "", ""]]
    for name, times in sorted(added.items(), key=lambda item: -len(item[1])):
        median, p99 = statistics.median(times), sorted(times)[len(times) * 99 // 100]
        rows.append([name, len(times), round(median * 1e6), round(p99 * 1e6), f"{median / commit:.2f}x"])
    table(["One at a time", "Intents", "Added, µs", "p99", "Added / bare commit"], rows)


def less_the_cloud(spans: list[tuple[float, float]], busy: list[list[float]]) -> list[float]:
    """Each span's length, less the time that the cloud spent working out answers within it."""
    starts, worked = (
        [began for began, _ in busy],
        [0.0, *itertools.accumulate(ended - began for began, ended in busy)],
    )
    return [
        ended - began - worked[bisect.bisect(starts, ended)] + worked[bisect.bisect(starts, began)]
        for began, ended in spans
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sayso", default="sayso", help="the binary")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--intents", type=int, default=10_000, help="for each seed")
    parser.add_argument("--only", choices=["safety", "latency"])
    args = parser.parse_args()
    sayso = str(Path(args.sayso).resolve()) if os.sep in args.sayso else args.sayso
    scenarios = {seed: generate(seed, args.intents) for seed in args.seeds}
    os.environ.setdefault("SAYSO_LOG", "warn")
    # Here, since /tmp is often in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix="evaluation-", dir=".") as scratch:
        is_sound = args.only == "latency" or safety(sayso, Path(scratch), scenarios)
        if args.only != "safety":
            latency(sayso, Path(scratch), scenarios[args.seeds[0]])
    sys.exit(0 if is_sound else 1)


if __name__ == "__main__":
    main()
