"""The four workloads of examples/, each copied alone. Their answers must follow from their data."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from governed import awaited, losses
from project import BINARY, TESTS
from provider import completion

APPROVERS = {"travel": "traveller", "incident": "oncall", "coding": "maintainer", "data": "steward"}


class Example:
    def __init__(self, project, name):
        self.project, self.name, self.root = project, name, project.root
        ignore = shutil.ignore_patterns("state", "__pycache__")
        shutil.copytree(TESTS.parent / "examples" / name, self.root, dirs_exist_ok=True, ignore=ignore)

    def edit(self, path, old, new):
        text = (self.root / path).read_text()
        assert old in text
        (self.root / path).write_text(text.replace(old, new))
        return self

    def run(self, state):
        last = self.project.json("run", "workload.toml", status=int(state != "succeeded"))[-1]
        assert last["state"] == state, last
        return last

    def finish(self):
        """Returns the artifact that the approver is asked about. Nothing is written before they agree."""
        waiting = self.run("waiting")
        assert not list(self.root.glob("state/*.jsonl"))
        env = self.project.env | {"SAYSO_TOKEN": self.project.token("--approver", APPROVERS[self.name])}
        self.project.run("approve", awaited(waiting)["id"], env=env)
        self.last = self.run("succeeded")
        self.run("succeeded")
        assert b"-SYNTHETIC-" not in self.project.stored_bytes()
        self.project.run("verify")
        self.project.run("replay", "--strict")
        return waiting["artifact"]

    def lines(self, name):
        return [json.loads(line) for line in (self.root / "state" / name).read_text().splitlines()]


def plan_of(artifact):
    return [artifact[key] for key in ("flight", "hotel", "transfer", "arrives", "total")]


def test_travel_gives_the_expected_plan_and_evidence(project):
    travel = Example(project, "travel")

    assert plan_of(travel.finish()) == ["TR-ALT-02", "HT-03", "RT-HND-01", "11:00", 620]

    assert travel.lines("bookings.jsonl") == [
        {"flight": "TR-ALT-02", "hotel": "HT-03", "transfer": "RT-HND-01", "total": 620}
    ]
    routes = {it["task"]: it for it in project.log("route")}
    assert {task: it["how"] for task, it in routes.items() if it["who"] == "DELEGATE_SPECIALIST"} == {
        "search_transport": "PARALLEL",
        "search_accommodation": "PARALLEL",
        "verify_identity": "SERIAL",
    }
    validation = routes["validate_recovery_plan"]
    assert (validation["value"], losses(validation)["SERIAL"]) == (
        routes["search_transport"]["value"],
        "below_threshold",
    )
    assert losses(routes["verify_identity"])["DIRECT"] == "NOT_EXERCISABLE_DELEGATE_ONLY"
    passport = [
        (it["task"], it["reason"]) for it in project.log() if it["args"] == {"name": "identity/passport"}
    ]
    assert passport == [
        ("understand_disruption", "NOT_EXERCISABLE_DELEGATE_ONLY"),
        ("verify_identity", "permitted"),
    ]
    (identity,) = [it["value"] for it in project.log("artifact") if it["name"] == "verify_identity"]
    assert identity == dict.fromkeys(
        ["identity_verified", "booking_name_matched", "travel_document_valid", "destination_eligible"], True
    )
    used = [int(it["used"]["tokens"]) for it in project.log("task") if it["state"] == "done"]
    assert used == [600, 1800, 1800, 1400, 2000, 1000, 800, 600]
    grants = project.log("grant")
    (child,) = [it for it in grants if it.get("name") == "verify_identity"]
    assert (child["exercise"], child["budget"]) == (
        {"travel.read": ["identity/passport"]},
        {"tokens": 2400, "tool_calls": 4},
    )
    assert {it["id"]: it["state"] for it in grants} == dict.fromkeys([it["id"] for it in grants], "finished")


@pytest.mark.parametrize(
    ("path", "old", "new", "plan"),
    [
        ("hotels", "150", "240", ["TR-ALT-02", "HT-03", "RT-HND-02", "12:40", 695]),
        ("hotels", "false", "true", ["TR-ALT-02", "HT-04", "RT-HND-01", "11:00", 590]),
        ("hotels", "260", "99.5", ["TR-ALT-02", "HT-01", "RT-HND-01", "11:00", 569.5]),
        (
            "flights",
            '420, "status": "open"},\n  {"id": "TR-ALT-03", "airport": "NRT", "lands": "10:20", "price": 760',
            '420, "status": "full"},\n  {"id": "TR-ALT-03", "airport": "NRT", "lands": "10:20", "price": 400',
            ["TR-ALT-03", "HT-03", "RT-NRT-02", "12:10", 660],
        ),
        ("hotels", "150", "300", None),
        ("identity/passport", "2028", "2026", None),
    ],
)
def test_travel_follows_its_data(project, path, old, new, plan):
    travel = Example(project, "travel").edit(f"data/{path}.json", old, new)

    if plan:
        assert plan_of(travel.run("waiting")["artifact"]) == plan
    else:
        assert travel.run("succeeded")["artifact"]["summary"].startswith("No plan fits")
    assert not (project.root / "state").exists()


def test_one_setting_gives_travel_to_a_model_within_the_same_budget(project, provider):
    travel = Example(project, "travel")
    travel.edit("sayso.toml", "https://api.openai.com/v1", provider.url).run("waiting")
    artifacts = {it["name"]: it["value"] for it in project.log("artifact")}
    reads = {it["task"]: it["args"] for it in project.log() if it["verdict"] == "allow"}
    project.run("runs", "end", "travel")

    def model(request):
        """Says what the offline worker did, and counts four bytes as a token."""
        name, plan = json.loads(request["messages"][1]["content"])["task"], artifacts["final_recovery_plan"]
        call = ("return_result", artifacts.get(name))
        if name == "book_recovery":
            call = ("travel__book", {key: plan[key] for key in ("flight", "hotel", "transfer")})
        elif name in reads and len(request["messages"]) == 2:
            call = ("travel__read", reads[name])
        usage = {
            "prompt_tokens": len(json.dumps(request)) // 4,
            "completion_tokens": len(json.dumps(call)) // 4,
        }
        return completion(None, call, usage=usage)

    provider.script, project.env["OPENAI_API_KEY"] = [model], "sk-scripted"
    travel.edit("workload.toml", 'worker = "offline"', 'worker = "model"')
    last = project.json("run", "workload.toml", "--new", status=1)[-1]

    assert (last["state"], last["artifact"]) == ("waiting", artifacts["final_recovery_plan"])
    saw_it = {
        re.search(r"task\W+(\w+)", it["messages"][1]["content"])[1]
        for it in provider.requests
        if "P-SYNTHETIC-" in str(it)
    }
    assert saw_it == {"verify_identity"}
    assert b"P-SYNTHETIC-" not in project.stored_bytes()


@pytest.mark.parametrize(
    ("errors", "change"),
    [("[0, 1, 0, 0, 1, 0, 1, 0, 1, 1]", "checkout"), ("[0, 1, 0, 0, 1, 0, 90, 90, 90, 90]", None)],
)
def test_incident_rolls_back_only_a_deployment_that_explains_the_errors(project, errors, change):
    incident = Example(project, "incident").edit(
        "data/telemetry/errors.json", "[0, 1, 0, 0, 1, 0, 1, 0, 1, 1]", errors
    )

    if change:
        assert (incident.finish()["customers_affected"], incident.lines("changes.jsonl")) == (
            3,
            [{"service": change, "version": "v41"}],
        )
    else:
        proposal = incident.run("succeeded")["artifact"]
        assert (proposal["service"], proposal["roll_back"]) == ("payments", False)


@pytest.mark.parametrize("fault", [">", "<"])
def test_coding_merges_a_patch_into_a_real_repository(project, fault):
    coding = Example(project, "coding").edit("data/project/src/shipping.py", "cents > ", f"cents {fault} ")

    assert (
        f"-    if cents {fault} FREE_FROM_CENTS:\n+    if cents >= FREE_FROM_CENTS:"
        in coding.finish()["patch"]
    )

    repo = {"cwd": project.root / "state/repo", "text": True}
    assert (
        len(subprocess.check_output(["git", "log", "--merges", "--oneline", "main"], **repo).splitlines())
        == 1
    )
    subprocess.run(
        ["python3", "tests/test_shipping.py"], env=project.env | {"PYTHONPATH": "src"}, check=True, **repo
    )


def test_coding_merges_nothing_while_deploys_are_frozen(project):
    coding = Example(project, "coding").edit("data/project/config/production.toml", "false", "true")

    last = coding.run("succeeded")

    assert (last["artifact"]["ready"], last["skipped"]) == (False, 1)


@pytest.mark.parametrize(("region", "regions"), [("west", ["north", "south"]), ("south", ["north", "west"])])
def test_data_exports_only_regions_with_enough_customers(project, region, regions):
    data = Example(project, "data")
    if region == "south":
        data.edit("data/seed.sql", "('south', 's2", "('west', 's2")

    report = data.finish()

    assert data.lines("exports.jsonl") == [report["rows"]]
    assert [row["region"] for row in report["rows"]] == regions
    assert report["rows"][0] == {"region": "north", "net_cents": 20000, "customers": 3}


def test_the_routing_evaluation_runs(project):
    command = [
        sys.executable,
        TESTS.parent / "bench/routing.py",
        "--sayso",
        BINARY,
        "--graphs",
        "3",
        "--no-examples",
    ]

    shown = subprocess.check_output(command, env=project.env, text=True)

    assert re.search(r"loose .* adaptive \| 3 of 3", shown)
