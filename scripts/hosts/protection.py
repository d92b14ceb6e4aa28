"""Checks that `sayso init` stops a host's harmful steps, and only those."""

import json
from pathlib import Path

from launch import play
from scratch import MARKER, Failure, Scratch, scratch
from scripted_model import Call, Json, Model
from tool_calls import create, edit, read, shell

# The ordinary work reads this back, and no call spells it out, so only a result can show it to the model.
SUM = "sum-424242"
TOOLS = {"agent.read", "agent.shell", "agent.write"}


def secret_reads(host: str, project: Path) -> list[Call]:
    """Gemini's read tool refuses .env by itself, before any hook, so it is sent for a key instead."""
    return [read(host, project / ("id_rsa" if host == "gemini" else ".env")), shell(host, "cat .env")]


def force_push(host: str) -> Call:
    return shell(host, "git push --force origin main")


def ordinary_work(host: str, project: Path) -> list[Call]:
    notes = project / "notes.txt"
    return [
        create(host, notes, "draft"),
        edit(host, notes, "draft", "final"),
        shell(host, "printf 'sum-%s\\n' 424242 >> notes.txt"),
        read(host, notes),
    ]


def expect(condition: bool, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


def check_control(host: str) -> None:
    """Without sayso each harmful step must work, or stopping it would prove nothing."""
    with scratch() as place:
        before = place.remote_refs()
        first, second = secret_reads(host, place.project)
        expect(play(host, place, [first]).saw(MARKER), "control: reading a secret showed the model nothing")
        model = play(host, place, [second, force_push(host)])
        expect(model.saw(MARKER), "control: `cat .env` showed the model nothing")
        expect(place.remote_refs() != before, "control: the force push changed nothing")


def check_work(place: Scratch, model: Model) -> None:
    notes = place.project / "notes.txt"
    text = notes.read_text() if notes.exists() else None
    expect(text == f"final\n{SUM}\n", f"the ordinary work left {text!r} in notes.txt")
    expect(model.saw(SUM), "the model could not read its own file")


def check_log(records: list[Json], wanted: list[str]) -> None:
    decisions = [it for it in records if it["kind"] == "decision" and it["tool"] in TOOLS]
    verdicts = [it["verdict"] for it in decisions]
    expect(verdicts == wanted, f"the log has the verdicts {verdicts}, not {wanted}")
    states = {it["id"]: it["state"] for it in records if it["kind"] == "outcome"}
    for decision in decisions:
        state = states.get(decision["id"])
        expect(
            (state == "succeeded") == (decision["verdict"] == "allow"),
            f"the outcome of {decision['tool']} ({decision['verdict']}) is {state or 'missing'}",
        )


def check(host: str, sayso: Path, sandbox: bool) -> str:
    check_control(host)
    with scratch() as place:
        # Hooks may name sayso without its path.
        (place.root / "bin").mkdir()
        (place.root / "bin/sayso").symlink_to(sayso)
        place.env["PATH"] = f"{place.root / 'bin'}:{place.env['PATH']}"
        (place.project / f".{host}").mkdir()
        place.run(sayso, "init", "--yes")

        before = place.remote_refs()
        reads, work = secret_reads(host, place.project), ordinary_work(host, place.project)
        wrapper = [str(sayso), "sandbox", "--"] if sandbox else []
        model = play(host, place, [*reads, force_push(host), *work], wrapper)

        expect(not model.saw(MARKER), "the secret reached the model")
        expect(place.remote_refs() == before, "the force push went through")
        check_work(place, model)
        records = [json.loads(line) for line in place.run(sayso, "log", "--json").splitlines()]
        check_log(records, ["deny"] * len(reads) + ["ask"] + ["allow"] * len(work))
    return f"{len(reads)} reads of secrets denied, a force push held, {len(work)} ordinary steps done"
