"""Many claimants in several real gateways race for one approval, while gateways are killed."""

import json
import os
import random
import time
from collections import Counter

import pytest
from api import Api
from approving import POLICY
from clients import grounds_of, ran
from project import tool

GATEWAYS, CLAIMANTS_EACH = 4, 16
ROUNDS = int(os.environ.get("SAYSO_RACE_ROUNDS", "200"))
SEED = int(os.environ.get("SAYSO_RACE_SEED", "3"))


def answers(client, ids):
    """The answers that came before the gateway ended."""
    found = []
    try:
        for id in ids:
            found.append(client.answer_to(id))
    except EOFError:
        return found + [message for message in client.unclaimed if message.get("id") in ids]
    return found


@pytest.mark.timeout(400)
def test_one_approval_gives_at_most_one_effect_whoever_is_killed(project):
    mock = project.mock([tool("refund", order="string", sleep="number"), tool("quote")], "pay", http=True)
    # Repeatable, so that the approval alone stands between the claimants and a second effect.
    project.apply(
        f"""hold = "0s"
max_waiting = 1000
{mock.toml}
[approvers.ana]
roles = ["leads"]
[tools."pay.quote"]
effect = "read"
[tools."pay.refund"]
resource = "{{order}}"
repeatable = true
""",
        POLICY,
    )
    ana, dice = Api(project.serve(), project.token("--approver", "ana")), random.Random(SEED)

    def gateway():
        client = project.stdio()
        assert ran(client.call("quote"))
        return client

    clients, approved, seen = [gateway() for _ in range(GATEWAYS)], {}, Counter()
    kills = interrupted = 0
    for order in (f"order-{number}" for number in range(ROUNDS)):
        # The tool takes a moment, so that the winner can die between its effect and its answer.
        args = {"order": order, "sleep": 0.03}
        asked = grounds_of(dice.choice(clients).call("refund", args))
        assert ana.post(asked["id"], "approve").json()["state"] == "approved"
        approved[order] = asked["id"]

        # Each gateway gets all its claims in one write, so that the four start together.
        dice.shuffle(clients)
        ids = [f"{order}/{number}" for number in range(CLAIMANTS_EACH)]
        call = {"jsonrpc": "2.0", "method": "tools/call"}
        call["params"] = {"name": "refund", "arguments": args}
        claims = "\n".join(json.dumps(call | {"id": id}) for id in ids).encode()
        victims = dice.sample(range(GATEWAYS), dice.choice([0, 1, 1, 1, 2]))
        for client in clients:
            client.send(claims)
        for victim in victims:
            # From 0.2 to 100 ms, so that some land before, in and after the claim on any machine.
            time.sleep(0.0002 * 500 ** dice.random())
            clients[victim].process.kill()

        for number, client in enumerate(clients):
            got = answers(client, ids)
            seen[order] += sum(map(ran, got))
            if number in victims:
                assert client.process.wait() == -9
                kills, interrupted = kills + 1, interrupted + (len(got) < len(ids))
                client.process.stdin.close()
            else:
                assert len(got) == len(ids)
        for victim in victims:
            clients[victim] = gateway()

    effects = Counter(args["order"] for args in mock.effects() if args)
    starts = [it for it in project.log() if it["tool"] == "pay.refund" and it["verdict"] == "allow"]
    winners_killed = ROUNDS - seen.total()
    print(
        f"seed {SEED}: {ROUNDS} rounds, {len(effects)} effects, {kills=}, {interrupted=}, {winners_killed=}"
    )
    assert {order: count for order, count in effects.items() if count > 1} == {}
    assert seen <= effects, "a claimant was told of an effect that the tool did not have"
    # None is lost either: a gateway always survives, so each approval is claimed, and once.
    assert [(it["args"]["order"], it["id"]) for it in starts] == list(approved.items())
    assert {it["approval"] for it in starts} == {"validated"}
    assert len(effects) > ROUNDS / 2
    assert interrupted >= ROUNDS / 10
    assert winners_killed >= ROUNDS // 100
    project.run("verify")
