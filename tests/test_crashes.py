"""Evidence first: whatever kills a gateway, and however slow its disk, no effect lacks its record."""

import itertools
import json
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import grounds_of, ran
from project import Disk, eventually, tool

SEED = 20270102
KILLS = 200
GATEWAYS_AT_ONCE = 3
IN_FLIGHT = 8


@pytest.fixture
def disk(project):
    return Disk(project)


def start_call(client, **args):
    return client.start_call("write", args)


def live_and_die(project, life):
    """Keeps a gateway busy until a random moment, and kills it. Returns the calls that it answered."""
    dice, client = random.Random(SEED + life), project.stdio(caller=f"agent-{life}")
    numbers, waiting, answered = itertools.count(), {}, []
    # Counting answers first makes the kill land under load on a machine of any speed.
    for _ in range(dice.randint(1, 12)):
        while len(waiting) < IN_FLIGHT:
            name = f"{life}/{next(numbers)}"
            waiting[start_call(client, name=name, sleep=dice.choice([0, 0, 0.005, 0.05]))] = name
        response = client.wait_for(lambda message: "method" not in message)
        assert ran(response), f"life {life}: {response}"
        answered.append(waiting.pop(response["id"]))
    # These are somewhere between the door and the tool when the kill comes.
    for _ in range(IN_FLIGHT):
        start_call(client, name=f"{life}/{next(numbers)}", sleep=dice.choice([0, 0.2]))
    time.sleep(dice.uniform(0, 0.03))
    client.process.kill()
    assert client.process.wait() == -signal.SIGKILL, f"life {life}: {client.stderr}"
    client.process.stdin.close()
    return answered


@pytest.mark.timeout(600)
def test_after_200_kills_under_load_every_effect_has_its_record_and_the_log_verifies(project):
    # Over HTTP the tool outlives the gateways, so it also takes what they sent as they died.
    mock = project.mock([tool("write")], http=True)
    project.apply(mock.toml)

    answered, checkpoints = [], []
    with ThreadPoolExecutor(GATEWAYS_AT_ONCE) as pool:
        for life, names in enumerate(pool.map(lambda life: live_and_die(project, life), range(KILLS))):
            answered += names
            if life % 50 == 25:
                checkpoints.append(project.root / f"{life}.checkpoint")
                checkpoints[-1].write_text(project.run("checkpoint").stdout)

    effects = Counter(args["name"] for args in mock.effects())
    log = project.json("log")
    allowed = {record["args"]["name"]: record for record in log if record.get("verdict") == "allow"}
    succeeded = {record["id"] for record in log if record.get("state") == "succeeded"}
    assert effects.keys() - allowed.keys() == set()
    assert [name for name, times in effects.items() if times > 1] == []
    assert [name for name in answered if allowed[name]["id"] not in succeeded] == []
    assert [record["seq"] for record in log] == list(range(len(log)))
    for checkpoint in checkpoints:
        project.run("verify", "--checkpoint", checkpoint)

    # The test proves something only if the kills cut real work short.
    cut_short = {allowed[name]["caller"] for name in effects if allowed[name]["id"] not in succeeded}
    assert len(effects) > 5 * KILLS
    assert len(cut_short) > KILLS / 2

    assert mock.attempt(project.stdio(), "write", {"name": "afterwards"}) == "ran"
    project.run("export", "log.jsonl")
    project.run("verify", "log.jsonl")


def test_with_the_sync_slowed_no_call_starts_before_its_own_sync_ends(project, disk, door):
    mock = project.mock([tool("write")])
    project.apply(mock.toml)
    client = project.stdio(env=disk.env) if door == "stdio" else project.serve(env=disk.env).client()
    client.tools()
    disk.set("slow")

    dice, ids = random.Random(SEED), []
    for number in range(60):
        ids.append(start_call(client, mark=f"mark-{number:04}"))
        # Many arrive in the middle of another call's sync, which must not count for them.
        time.sleep(dice.choice([0, 0, 0.01, 0.04]))
    assert all(ran(client.answer_to(id)) for id in ids)

    journal = disk.journal()

    def durable_at(mark):
        events = iter(journal)
        fd = next(entry["fd"] for entry in events if entry["mark"] == mark)
        next(entry for entry in events if (entry["event"], entry["fd"]) == ("syncing", fd))
        return next(entry["time"] for entry in events if (entry["event"], entry["fd"]) == ("synced", fd))

    arrivals = {
        message["params"]["arguments"]["mark"]: entry["time"]
        for entry in mock.journal()
        if (message := json.loads(entry["line"])).get("method") == "tools/call"
    }
    assert len(arrivals) == 60
    assert [mark for mark, arrived in arrivals.items() if arrived < durable_at(mark)] == []


@pytest.mark.parametrize("effect", ["read", "write"])
def test_while_its_sync_is_stuck_a_call_neither_starts_nor_shows_in_the_log(project, disk, effect):
    mock = project.mock([tool("write")])
    project.apply(f'{mock.toml}[tools."mock.write"]\neffect = "{effect}"')
    client = project.stdio(env=disk.env)
    # The first write to an empty journal syncs its header, which is not the sync that is meant here.
    assert mock.attempt(client, "missing") == "unknown_tool"

    disk.set("stuck")
    id = start_call(client, mark="mark-0001")
    eventually(lambda: disk.saw("wrote") and disk.saw("stuck"))
    # Time for a call that had started too early to arrive.
    time.sleep(0.3)
    assert [record["verdict"] for record in project.log()] == ["deny"]
    assert mock.effects() == []

    disk.mend()
    assert ran(client.answer_to(id))
    assert mock.effects() == [{"mark": "mark-0001"}]


def test_a_gateway_killed_in_its_sync_has_run_nothing(project, disk):
    mock = project.mock([tool("write")], http=True)
    # The first call's decision may have landed, and then it is unknown. The second is on another resource.
    project.apply(mock.toml + '[tools."mock.write"]\nresource = "{n}"\nargs.n = { type = "integer" }')
    client = project.stdio(env=disk.env)
    assert mock.attempt(client, "missing") == "unknown_tool"

    disk.set("stuck")
    start_call(client, n=1)
    eventually(lambda: disk.saw("stuck"))
    client.process.kill()
    client.process.wait()

    project.run("verify")
    assert mock.attempt(project.stdio(), "write", {"n": 2}) == "ran"
    assert mock.effects() == [{"n": 2}]
    project.run("verify")


def test_a_sync_that_fails_denies_and_the_next_call_runs(project, disk):
    mock = project.mock([tool("write")])
    project.apply(mock.toml)
    client = project.stdio(env=disk.env)
    assert mock.attempt(client, "write", {"n": 1}) == "ran"

    disk.set("failing")
    responses = [client.answer_to(id) for id in [start_call(client, n=n) for n in range(2, 10)]]
    assert [grounds_of(response)["verdict"] for response in responses] == ["deny"] * 8
    assert disk.saw("failing")

    disk.mend()
    assert mock.attempt(client, "write", {"n": 10}) == "ran"
    assert mock.effects() == [{"n": 1}, {"n": 10}]
    assert client.close() == 0
    project.run("verify")


@pytest.mark.parametrize("ending", ["idle", "hang-up", "SIGTERM"])
def test_the_last_outcome_is_signed_when_idle_and_at_exit(project, ending):
    mock = project.mock([tool("write")])
    project.apply(mock.toml)
    client = project.stdio()
    assert mock.attempt(client, "write") == "ran"

    def all_is_signed():
        (report,) = project.json("verify")
        return report["signed"] == report["records"] == 3

    if ending == "idle":
        eventually(all_is_signed)
    else:
        client.process.terminate() if ending == "SIGTERM" else client.process.stdin.close()
        assert client.process.wait() == 0
        assert all_is_signed()
