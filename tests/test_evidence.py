"""The log: one chain whoever writes it, any change to it shows, and no call runs without it."""

import base64
import contextlib
import hashlib
import json
import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import grounds_of, ran, text_of
from project import PERMIT_ALL, Disk, eventually, tool

POLICY = f"""{PERMIT_ALL}
@id("limit") forbid (principal, action, resource) when {{ context.args.n >= 1000000 }};
"""
TOO_MUCH = 1_000_000


@pytest.fixture
def mock(project):
    mock = project.mock([tool("pay", required=["n"], n="integer")])
    project.apply(mock.toml, POLICY)
    return mock


@pytest.fixture
def disk(project):
    return Disk(project)


def pay(project, amounts):
    """One gateway's whole life. An allowed call leaves two records, and a denied one leaves one."""
    client = project.stdio()
    for n in amounts:
        assert ran(client.call("pay", {"n": n})) == (n < TOO_MUCH)
    assert client.close() == 0


@pytest.fixture
def log(project, mock):
    """A log with a record of each kind."""
    project.token("--caller", "agent")
    pay(project, [1, TOO_MUCH, 2])
    return project.json("log")


def save(project, name, text):
    (project.root / name).write_text(text)
    return name


def database(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def read_rows(store):
    with database(store) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute("SELECT * FROM records ORDER BY seq")]


def write_rows(store, rows):
    with database(store) as connection:
        connection.executescript("PRAGMA synchronous = OFF; BEGIN; DELETE FROM records")
        insert = f"INSERT INTO records VALUES ({', '.join(f':{column}' for column in rows[0])})"
        connection.executemany(insert, rows)
        connection.execute("COMMIT")


def renumbered(rows):
    return [row | {"seq": seq} for seq, row in enumerate(rows)]


def sha256(*parts):
    return hashlib.sha256(b"".join(parts)).digest()


def rehashed(rows):
    """The rows with every number, digest and hash made to fit: all that can be forged without the key."""
    forged, subtrees = [], []
    for seq, row in enumerate(rows):
        leaf = json.loads(row["leaf"]) | {"seq": seq}
        if row["payload"] is not None:
            leaf["payload"] = base64.b64encode(sha256(row["salt"], row["payload"].encode())).decode()
        text = json.dumps(leaf, separators=(",", ":"), sort_keys=True)
        size, peak = 1, sha256(b"\0", text.encode())
        while subtrees and subtrees[-1][0] == size:
            size, peak = 2 * size, sha256(b"\1", subtrees.pop()[1], peak)
        subtrees.append((size, peak))
        forged.append(row | {"seq": seq, "leaf": text, "peak": peak})
    return forged


def alterations(rows):
    """Each way to change each record, by name."""
    for at, row in enumerate(rows):
        before, after = rows[:at], rows[at + 1 :]
        backdated = row | {"leaf": row["leaf"].replace('"time":"2', '"time":"1')}
        yield f"edit the leaf of {at}", [*before, backdated, *after]
        if row["payload"] is not None:
            added_to = row | {"payload": row["payload"][:-1] + ',"more":1}'}
            yield f"edit the payload of {at}", [*before, added_to, *after]
        yield f"repeat {at}", [*before, row, row, *after]
        # Without its last record a store is only an earlier store: that is B34.
        if after:
            yield f"remove {at}", before + after
            yield f"swap {at} with the next", [*before, after[0], row, *after[1:]]


def export_line(row):
    encoded = {name: base64.b64encode(row[name] or b"").decode() for name in ["salt", "peak"]}
    payload = f'"payload":{row["payload"]},"salt":"{encoded["salt"]}",' if row["payload"] else ""
    return f'{{"leaf":{row["leaf"]},{payload}"peak":"{encoded["peak"]}"}}'


def assert_fails(project, what, *args):
    try:
        assert "does not verify" in project.run("verify", *args, status=1).stderr
    except AssertionError as error:
        error.add_note(f"The alteration: {what}")
        raise


# Many writers


@pytest.mark.timeout(300)
def test_many_processes_write_one_gapless_chain(project):
    """B32. They also race to make the store and to apply the files."""
    mock = project.mock([tool("pay", required=["n"], n="integer")], http=True)
    project.write(mock.toml, POLICY)

    def work(process):
        client = project.stdio(caller=f"agent-{process}")
        answers = [client.call("pay", {"n": process * 100 + call}) for call in range(100)]
        assert [answer for answer in answers if not ran(answer)] == []
        assert client.close() == 0

    with ThreadPoolExecutor(17) as pool:
        list(pool.map(work, range(17)))

    log = project.json("log")
    assert [record["seq"] for record in log] == list(range(len(log)))
    # A second version is the server's first contact, if it answered too late for the first.
    assert [record["applied"] for record in log if record["kind"] == "apply"] in ([1], [1, 2])
    assert [record["state"] for record in log if record["kind"] == "outcome"] == ["succeeded"] * 1700
    assert sorted(record["args"]["n"] for record in log if record["kind"] == "decision") == list(range(1700))
    assert sorted(args["n"] for args in mock.effects()) == list(range(1700))
    (report,) = project.json("verify")
    assert report["records"] == len(log)


# Changes to the log


@pytest.mark.parametrize("forge", [renumbered, rehashed])
def test_any_change_to_the_store_fails(project, log, forge):
    rows = read_rows(project.store)
    assert forge(rows) == rows
    for what, altered in alterations(rows):
        write_rows(project.store, forge(altered))
        assert_fails(project, what)
    write_rows(project.store, rows)
    project.run("verify")


def test_a_gap_or_a_changed_column_in_the_store_fails(project, log):
    rows = read_rows(project.store)
    for what, altered in [
        ("no first record", rows[1:]),
        ("a gap", rows[:3] + rows[4:]),
        ("another salt", [*rows[:2], rows[2] | {"salt": bytes(16)}, *rows[3:]]),
        ("another hash", [*rows[:2], rows[2] | {"peak": bytes(32)}, *rows[3:]]),
        ("a hash of the wrong length", [*rows[:2], rows[2] | {"peak": b"?"}, *rows[3:]]),
        ("a leaf that is not JSON", [*rows[:2], rows[2] | {"leaf": "?"}, *rows[3:]]),
        ("no signatures", [row | {"seal": None} for row in rows]),
        ("an earlier signature", [*rows[:-1], rows[-1] | {"seal": rows[0]["seal"]}]),
    ]:
        write_rows(project.store, altered)
        assert_fails(project, what)


@pytest.mark.parametrize("seq", [-(2**63), -1, 100, 2**63 - 1])
def test_a_stray_row_in_the_store_fails(project, log, seq):
    rows = read_rows(project.store)
    write_rows(project.store, [*rows, rows[2] | {"seq": seq}])

    assert_fails(project, f"a row at {seq}")


def test_an_outcome_cannot_be_moved_to_another_action_unnoticed(project, log):
    """The column `near` is outside the tree, and `explain` finds an action's outcome by it."""
    denied = next(record for record in log if record.get("verdict") == "deny")
    with database(project.store) as connection:
        connection.execute("UPDATE records SET near = seq - ? WHERE near IS NOT NULL", [denied["seq"]])

    assert_fails(project, "a later outcome is given to the call that was denied")


@pytest.mark.parametrize("forge", [renumbered, rehashed])
def test_any_change_to_an_export_fails(project, log, forge):
    header, *lines, checkpoint = project.run("export", "-").stdout.splitlines()
    rows = read_rows(project.store)
    assert list(map(export_line, forge(rows))) == lines

    for what, altered in [*alterations(rows), ("remove the last", rows[:-1])]:
        text = "\n".join([header, *map(export_line, forge(altered)), checkpoint])
        assert_fails(project, what, save(project, "altered.jsonl", text))


def test_an_export_fails_with_anything_wrong_around_its_records(project, log):
    header, *records, checkpoint = project.run("export", "-").stdout.splitlines()
    resized = checkpoint.replace(f"\\n{len(records)}\\n", f"\\n{len(records) - 1}\\n")
    for what, lines in [
        ("nothing at all", []),
        ("no header", [*records, checkpoint]),
        ("no checkpoint", [header, *records]),
        ("no records", [header, checkpoint]),
        ("a record after the checkpoint", [header, *records, checkpoint, records[-1]]),
        ("a checkpoint made to fit a cut", [header, *records[:-1], resized]),
        ("a field beside a leaf", [header, '{"note":"x",' + records[0][1:], *records[1:], checkpoint]),
        ("a second payload", [header, '{"payload":{},' + records[0][1:], *records[1:], checkpoint]),
    ]:
        assert_fails(project, what, save(project, "altered.jsonl", "\n".join(lines)))


def test_a_large_integer_is_covered_to_its_last_digit(project, mock):
    pay(project, [2**53 + 1])
    export = project.run("export", "-").stdout
    project.run("verify", save(project, "whole.jsonl", export))

    # As doubles, the two are equal.
    assert_fails(project, "rounded", save(project, "cut.jsonl", export.replace(str(2**53 + 1), str(2**53))))


@pytest.mark.parametrize("kept", ["checkpoint", "export", "receipt"])
def test_a_cut_tail_fails_against_a_checkpoint_and_is_unproven_without(project, mock, kept):
    """B34"""
    pay(project, range(TOO_MUCH, TOO_MUCH + 19))
    command = {"checkpoint": ["checkpoint"], "export": ["export", "-"], "receipt": ["prove", "19"]}[kept]
    earlier = ["--checkpoint", save(project, "kept", project.run(*command).stdout)]
    assert project.json("verify", *earlier)[0]["extends"] == 20
    assert "unproven" not in project.run("verify", *earlier).stdout

    write_rows(project.store, read_rows(project.store)[:-3])
    project.run("export", "cut.jsonl")
    for target in [[], ["cut.jsonl"]]:
        assert "truncated" in project.run("verify", *target, *earlier, status=1).stderr
        assert "unproven" in project.run("verify", *target).stdout
        assert project.json("verify", *target)[0]["completeness"] == "unproven"

    # Growing back past its old size does not hide the cut.
    pay(project, [1, 2])
    assert "rewritten" in project.run("verify", *earlier, status=1).stderr


@pytest.mark.parametrize("when", ["running", "started later"])
@pytest.mark.parametrize("forgery", ["added", "added with a copied seal", "edited"])
def test_a_gateway_does_not_extend_a_forged_tail(project, mock, when, forgery):
    """Its next signature would cover the forgery."""
    pay(project, [1, TOO_MUCH])
    client = project.stdio() if when == "running" else None
    *rows, last = read_rows(project.store)
    allowed = last | {"leaf": last["leaf"].replace('"deny"', '"allow"')}
    tail = {
        "added": [last, allowed | {"seal": None}],
        "added with a copied seal": [last, allowed],
        "edited": [allowed],
    }[forgery]
    write_rows(project.store, forged := rehashed(rows + tail))

    response = (client or project.stdio()).call("pay", {"n": 2})

    assert grounds_of(response)["verdict"] == "deny"
    assert "sayso verify" in text_of(response)
    assert mock.effects() == [{"n": 1}]
    for signs in [["checkpoint"], ["export", "-"], ["prove", "0"], ["key", "add", "--caller", "agent"]]:
        assert project.run(*signs, status=1).stdout == ""
    assert read_rows(project.store) == forged
    assert_fails(project, forgery)


def test_a_running_gateway_does_not_extend_a_log_that_was_cut(project, mock):
    client = project.stdio()
    assert [mock.attempt(client, "pay", {"n": TOO_MUCH + n}) for n in range(2)] == ["forbidden"] * 2

    write_rows(project.store, read_rows(project.store)[:-1])

    assert mock.attempt(client, "pay", {"n": 1}) == "store_unavailable"


# Keys and receipts


def test_an_export_verifies_anywhere_with_its_own_key_and_no_other(project, log, tmp_path):
    export, key = tmp_path / "log.jsonl", project.run("key", "public").stdout.strip()
    project.run("export", export)
    (tmp_path / "sayso.pub").write_text(f"{key}\n")
    elsewhere = {"cwd": tmp_path, "env": {"HOME": str(tmp_path / "auditor")}}

    for given in [key, "sayso.pub"]:
        assert project.json("verify", export, "--key", given, **elsewhere)[0]["records"] == len(log)
    assert "--key" in project.run("verify", export, status=2, **elsewhere).stderr
    assert "--key" in project.run("verify", export, "--key", "nonsense", status=2).stderr
    assert not (tmp_path / "auditor").exists()

    other_store = ["--store", tmp_path / "other.db"]
    other_key = project.run("key", "public", *other_store).stdout.strip()
    assert_fails(project, "an export, with another key", export, "--key", other_key)
    assert_fails(project, "an export, with another store's key", export, *other_store)
    assert_fails(project, "the store, with another key", "--key", other_key)


def test_a_log_signed_by_another_key_fails_under_this_logs_name(project, log, tmp_path):
    other_store = ["--store", tmp_path / "other.db"]
    project.run("apply", *other_store)
    ours, theirs = (project.json("verify", *store)[0]["origin"] for store in [[], other_store])

    export = project.run("export", "-", *other_store).stdout.replace(theirs, ours)
    checkpoint = project.run("checkpoint", *other_store).stdout.replace(theirs, ours)

    assert_fails(project, "their export", save(project, "theirs.jsonl", export))
    assert_fails(project, "their checkpoint", "--checkpoint", save(project, "theirs", checkpoint))


def test_the_signing_key_is_in_neither_the_database_nor_an_export(project, log):
    secret = project.store.with_name("store.db.key").read_text().strip()[-40:]

    assert secret.encode() not in project.store.read_bytes()
    assert secret not in project.run("export", "-").stdout


def test_each_record_has_a_receipt_that_verifies_offline_and_as_the_log_grows(project, log, tmp_path):
    key = project.run("key", "public").stdout.strip()
    elsewhere = {"cwd": tmp_path, "env": {"HOME": str(tmp_path / "auditor")}}
    for record in log:
        wanted = record["id"] if record["kind"] == "decision" else record["seq"]
        receipt = project.root / save(project, "receipt.json", project.run("prove", wanted).stdout)
        assert project.json("verify", receipt, "--key", key, **elsewhere)[0]["seq"] == record["seq"]

    pay(project, [3])
    project.run("verify", "receipt.json")

    write_rows(project.store, read_rows(project.store)[:3])
    assert "truncated" in project.run("verify", "receipt.json", status=1).stderr


def test_an_altered_receipt_fails(project, log, tmp_path):
    denied = next(record for record in log if record.get("verdict") == "deny")
    (receipt,), (other,) = project.json("prove", denied["id"]), project.json("prove", 0)
    offline = ["--key", project.run("key", "public").stdout.strip(), "--store", tmp_path / "none.db"]
    for what, change in [
        ("its verdict", {"leaf": receipt["leaf"].replace('"deny"', '"allow"')}),
        ("its position", {"seq": receipt["seq"] + 1}),
        ("another record's proof", {"proof": other["proof"]}),
        ("a shorter proof", {"proof": receipt["proof"][:-1]}),
        ("a longer proof", {"proof": receipt["proof"] + receipt["proof"][:1]}),
    ]:
        path = save(project, "receipt.json", json.dumps(receipt | change))
        assert_fails(project, what, path)
        assert_fails(project, what, path, *offline)


def test_there_is_no_receipt_for_what_the_log_does_not_hold(project, log):
    id = next(record["id"] for record in log if record["kind"] == "decision")
    mistyped = id[:-1] + ("1" if id.endswith("0") else "0")

    for wanted, status in [(len(log), 1), (mistyped, 1), ("nonsense", 2)]:
        assert project.run("prove", wanted, status=status).stdout == ""


# A store that cannot be written


@pytest.mark.parametrize(("fault", "fifth"), [("short", "ran"), ("torn", "store_unavailable")])
def test_a_short_write_spoils_no_later_record(project, mock, disk, fault, fifth):
    """B33. A write that is only short is finished; one that then fails stops its call."""
    client = project.stdio(env=disk.env)
    disk.set(fault, '{"n":5}')

    results = [mock.attempt(client, "pay", {"n": n}) for n in range(1, 6)]
    assert disk.saw(fault)
    disk.mend()
    results += [mock.attempt(client, "pay", {"n": n}) for n in range(6, 10)]

    assert results == ["ran"] * 4 + [fifth] + ["ran"] * 4
    assert client.close() == 0
    assert [record["args"] for record in project.log()] == mock.effects()
    project.run("verify")


def test_a_torn_tail_is_reported_as_a_crash_and_not_as_tampering(project, mock, disk):
    """B33"""
    client = project.stdio(env=disk.env)
    # The outcome's page is written once without a sync, and torn when it is written again to sign it.
    disk.set("crash", '"kind":"outcome"', spare=1)
    client.start_call("pay", {"n": 1})
    assert client.process.wait() == -signal.SIGKILL

    assert "crash" in project.run("verify").stdout

    pay(project, [2])
    assert [record["state"] for record in project.log("outcome")] == ["succeeded"] * 2
    assert "crash" not in project.run("verify").stdout


@pytest.mark.parametrize("where", ["in a record", "after a record", "in the checkpoint"])
def test_a_torn_export_is_reported_as_incomplete_and_not_as_tampering(project, log, where):
    """B33"""
    export = project.run("export", "-").stdout
    end = (
        export.rindex('{"checkpoint"')
        + {"in a record": -80, "after a record": 0, "in the checkpoint": 80}[where]
    )

    assert "incomplete" in project.run("verify", save(project, "torn.jsonl", export[:end]), status=1).stderr


def test_a_full_disk_denies_until_there_is_space(project, mock, disk):
    client = project.stdio(env=disk.env)
    assert mock.attempt(client, "pay", {"n": 1}) == "ran"

    disk.set("full")
    response = client.call("pay", {"n": 2})
    assert grounds_of(response)["verdict"] == "deny"
    assert "disk is full" in text_of(response)
    refused = project.run("key", "add", "--caller", "agent", env=disk.env, status=1)
    assert (refused.stdout, "disk is full" in refused.stderr) == ("", True)

    disk.mend()
    assert mock.attempt(client, "pay", {"n": 3}) == "ran"
    assert [record["args"] for record in project.log()] == mock.effects() == [{"n": 1}, {"n": 3}]
    project.run("verify")


def test_a_call_that_ran_as_the_disk_filled_is_not_said_to_be_denied(project, mock, disk):
    client = project.stdio(env=disk.env)
    disk.set("full", '"kind":"outcome"')

    response = client.call("pay", {"n": 1})

    assert mock.effects() == [{"n": 1}]
    assert response["error"]["data"]["state"] == "unknown"
    assert [record["id"] for record in project.log()] == [response["error"]["data"]["id"]]
    project.run("verify")


def test_a_locked_store_is_waited_for_then_denies_then_recovers(project, mock):
    client = project.stdio()
    client.tools()
    with database(project.store) as connection:
        connection.execute("BEGIN IMMEDIATE")
        response = client.call("pay", {"n": 1})
        assert grounds_of(response)["verdict"] == "deny"
        assert "locked" in text_of(response)

        waiting = client.start_call("pay", {"n": 2})
        assert "result" in client.request("ping")
        assert mock.effects() == []
        connection.execute("ROLLBACK")

    assert ran(client.answer_to(waiting))
    assert [record["args"] for record in project.log()] == mock.effects() == [{"n": 2}]
    project.run("verify")


@pytest.mark.parametrize(
    "loss", ["deleted", "journal deleted", "folder deleted", "moved", "replaced by a copy"]
)
def test_a_store_that_is_no_longer_there_denies(project, mock, loss):
    """SQLite itself would go on writing to the open file, where nobody could read the records."""
    client, store = project.stdio(), project.store
    assert mock.attempt(client, "pay", {"n": 1}) == "ran"
    eventually(lambda: project.json("verify")[0]["signed"] == 3)

    match loss:
        case "deleted":
            store.unlink()
        case "journal deleted":
            store.with_name("store.db-wal").unlink()
        case "folder deleted":
            shutil.rmtree(store.parent)
        case "moved":
            store.rename(store.with_name("moved.db"))
        case "replaced by a copy":
            shutil.copy(store, store.with_name("copy.db")).replace(store)

    assert [mock.attempt(client, "pay", {"n": n}) for n in [2, 3]] == ["store_unavailable"] * 2


@pytest.mark.parametrize("damage", ["no key", "not a database", "a later format", "another program's"])
def test_a_gateway_does_not_start_on_a_store_that_it_cannot_use(project, mock, damage):
    match damage:
        case "no key":
            project.store.with_name("store.db.key").unlink()
        case "not a database":
            project.store.write_text("Not a database. " * 1000)
        case "a later format" | "another program's":
            with database(project.store) as connection:
                connection.execute(
                    f"PRAGMA {'user_version' if 'format' in damage else 'application_id'} = 99"
                )
    before = project.store.read_bytes()

    assert "store" in project.run("stdio", "--as", "agent", status=2).stderr
    assert project.store.read_bytes() == before
