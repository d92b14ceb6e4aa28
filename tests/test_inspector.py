"""The Inspector and the inbox, in Chromium."""

import json
import re
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from api import expect as expect_status
from approving import REFUND, Shop
from browsing import PHONE, WIDE, Person, chromium
from clients import ran
from playwright.sync_api import expect
from project import BINARY, TESTS, eventually
from scenes import Scene

TRAVEL = "/run?caller=travel-agent&name=travel"
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    people = []

    def visit(*args, **options):
        people.append(Person(browser, *args, **options))
        return people[-1]

    yield visit
    for person in people:
        assert person.errors == []
        person.context.close()


@pytest.fixture
def scene(project):
    return Scene(project)


def every_page(person):
    """Opens each page that links lead to, but for filters, with everything unfolded."""
    paths = ["/", "/inbox", "/runs", "/evidence"]
    for path in paths:
        person.open(path)
        person.unfold()
        yield path
        links = person.page.eval_on_selector_all(
            "a[href^='/']", "all => all.map(it => it.getAttribute('href'))"
        )
        paths += [it for it in dict.fromkeys(links) if it not in paths and not it.startswith("/?")]


def value_of(page, name):
    return page.locator(f".field:has(> dt > span:text-is('{name}')) > dd")


def test_signing_in_takes_an_approvers_or_a_viewers_token(scene, visit, project):
    id = scene.troubles()["denied"]
    person = visit(scene.url)
    page = person.open(f"/actions/{id}")
    for token, said in [("sayso_wrong", "unknown or revoked"), (scene.agent.token, "a caller's token")]:
        person.sign_in(token)
        expect(page.get_by_role("status")).to_contain_text(said)
        expect(page.get_by_label("token")).to_have_value("")
        assert "shop.refund" not in page.content()
    person.sign_in(f" {scene.viewer} ")
    expect(page.get_by_role("heading", level=1)).to_have_text("shop.refund")
    (cookie,) = person.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert scene.viewer not in json.dumps(person.context.storage_state())

    # Another port of this host is sent the cookie. Alone it opens nothing, and nor does the proof.
    proof, jar = page.evaluate("localStorage['sayso-proof']"), f"{cookie['name']}={cookie['value']}"

    def status(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        answer = httpx.get(f"{scene.url}/actions/{id}", headers=headers, trust_env=False)
        return answer.status_code if "<!doctype" not in answer.text else "the empty shell"

    assert status(cookie=jar) == "the empty shell"
    assert [status(cookie=jar, sayso_proof="0"), status(sayso_proof=proof)] == [401, 401]
    assert status(cookie=f"{cookie['name']}=planted; {jar}", sayso_proof=proof) == 200
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("token")).to_be_focused()
    assert status(cookie=jar, sayso_proof=proof) == 401

    person.sign_in(scene.lead)
    expect(page.locator(".top")).to_contain_text("lead")
    project.run("key", "revoke", "lead")
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_a_denial_appears_live_and_leads_to_its_rule_and_proof(scene, visit, project):
    person = visit(scene.url, scene.viewer)
    page = person.page
    expect(page.get_by_text("No calls yet")).to_be_visible()
    id = scene.call("refund", more={"justification": "they asked nicely"}, order=7, cents=900000)
    expect(page.locator("tbody tr")).to_contain_text(["no-more-than-was-paid"])
    expect(page.locator(".totals")).to_have_text("0 allow0 ask1 deny")

    # The page shows the rule as it was then.
    policy = project.root / "policy.cedar"
    policy.write_text(policy.read_text().replace("cents > context.facts", "cents >= context.facts"))
    project.run("apply")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{scene.url}/actions/{id}")
    expect(value_of(page, "Deciding rule")).to_contain_text(
        "context.args.cents > context.facts.order.paid_cents"
    )
    gates = page.locator(".gates strong + span").all_inner_texts()
    assert gates == ["passed", "passed", "not needed", "deny", *["not reached"] * 3]
    expect(value_of(page, "Facts")).to_contain_text('"paid_cents": 42000')
    expect(value_of(page, "The agent says")).to_have_text('"they asked nicely"')
    (project.home / "receipt.json").write_text(page.locator("#receipt pre").text_content())
    assert id in project.run("verify", project.home / "receipt.json").stderr

    page.go_back()
    page.get_by_role("button", name="Live").click()
    scene.served.process.kill()
    page.wait_for_timeout(1500)
    expect(page.get_by_role("status")).to_be_empty()
    page.get_by_role("button", name="Live").click()
    expect(page.get_by_role("status")).to_contain_text("not answering")


def test_filters_and_pages_agree_with_the_log(scene, visit, project):
    scene.travel()
    for number in range(70):
        scene.call("get_order" if number % 7 else "nothing", more={"run": f"r{number % 2}"}, order=number)
    person, log = visit(scene.url, scene.viewer), project.log()
    page, middle = person.page, log[40]["time"]

    def shown():
        return [int(it[7:]) for it in page.eval_on_selector_all("tbody tr", "all => all.map(it => it.id)")]

    for query, takes in [
        ("", lambda it: True),
        ("caller=travel-agent", lambda it: it["caller"] == "travel-agent"),
        ("tool=shop.*&run=r1", lambda it: it["run"] == "r1"),
        ("verdict=deny&since=1h", lambda it: it["verdict"] == "deny"),
        ("rule=support-reads", lambda it: it["rules"] == ["support-reads"]),
        (f"from={middle}", lambda it: it["time"] >= middle),
        (f"to={middle}", lambda it: it["time"] < middle),
        ("caller=nobody", lambda it: False),
    ]:
        person.open(f"/?{query}")
        found, total = shown(), sum(map(int, page.locator(".totals strong").all_inner_texts()))
        if page.get_by_role("link", name="Older").count():
            person.open(page.get_by_role("link", name="Older").get_attribute("href"))
            found += shown()
        assert found == [it["seq"] for it in reversed(log) if takes(it)], query
        assert total == len(found)

    person.open("/")
    page.keyboard.press("/")
    page.keyboard.type("travel-agent")
    expect(page.locator("tbody tr")).to_have_count(7)
    expect(page.get_by_label("Caller")).to_be_focused()
    page.get_by_label("Verdict").select_option("deny")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="Clear").click()
    expect(page.get_by_label("Caller")).to_have_value("")
    assert person.fetch("/?since=soon")[0] == 400


def test_approving_on_a_phone_lets_the_waiting_agent_go_on(project, visit):
    shop = Shop(project, hold="60s")
    served, agent = project.serve(), project.stdio()
    page = visit(served.url, shop.people.token("ana"), PHONE, has_touch=True, is_mobile=True).page
    page.get_by_role("link", name="Inbox").tap()
    expect(page.get_by_text("Nothing needs a person")).to_be_visible()
    with ThreadPoolExecutor() as pool:
        held = pool.submit(agent.call, "refund", REFUND)
        expect(value_of(page, "Arguments")).to_contain_text('"order": "A-1"')
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        assert page.get_by_role("button", name="Approve").bounding_box()["height"] >= 44
        assert shop.mock.effects() == []
        page.get_by_role("button", name="Approve").tap()
        assert ran(held.result())
    assert shop.mock.effects() == [REFUND]
    expect(page.get_by_text("Nothing needs a person")).to_be_visible()
    assert [(it["approver"], it["source"]) for it in project.log("approval")] == [("ana", "key")]


def test_the_inbox_rejects_revokes_and_reconciles_under_policy(scene, visit, project):
    scene.travel()
    ids, lead, viewer = scene.troubles(), visit(scene.url, scene.lead), visit(scene.url, scene.viewer)
    booking, page = next(it["id"] for it in project.log() if it["tool"] == "travel.book"), lead.open("/inbox")

    def press(id, name):
        expect(page.locator("body")).not_to_contain_class("settling")
        page.locator(f"#{id}").get_by_role("button", name=name).click()

    expect(page.locator(".card")).to_have_count(2)
    press(ids["waiting"], "Approve")
    expect(page.locator(f"#{ids['waiting']} .badge")).to_have_text("approved")
    press(ids["waiting"], "Revoke")
    expect(page.locator(".card")).to_have_count(1)
    press(ids["unknown"], "It did not happen")
    expect(page.locator(".card")).to_have_count(0)
    assert [scene.agent.state(ids[it]) for it in ("waiting", "unknown")] == ["revoked", "failed"]
    finding = value_of(viewer.open(f"/actions/{ids['unknown']}"), "Finding")
    expect(finding).to_contain_text("lead says that it did not happen")

    id = scene.call("refund", order=1, cents=20000)
    page.get_by_label("note").fill("ask for photos")
    scene.call("refund", order=2, cents=20000)
    expect(page.locator(".card")).to_have_count(2)
    press(id, "Reject")
    expect(page.get_by_role("status")).to_contain_text("Rejected")
    assert "ask for photos" in expect_status(scene.agent.get(id), 200, state="rejected")["message"]

    # Neither a viewer nor an approver of other calls can act, and the latter is not shown the call.
    expect(viewer.open("/inbox").locator(".card button")).to_have_count(0)
    for person in (viewer, lead):
        assert person.fetch(f"/inbox/{booking}", {"act": "approve", "shown": ""})[0] == 403
    assert [it["approval"] for it in project.log("approval") if it["id"] == booking] == [
        "unauthorized_approver"
    ] * 2
    for path in every_page(lead):
        assert "TR-ALT-02" not in page.content(), path
    assert "TR-ALT-02" not in lead.fetch(f"/inbox/{booking}")[1]
    assert lead.fetch("/evidence/export", {"now": True})[0] == 403


def test_only_what_was_shown_is_approved(scene, visit):
    first, second = (scene.call("refund", order=order, cents=20000) for order in (1, 2))
    lead = visit(scene.url, scene.lead)
    page = lead.open("/inbox")
    page.get_by_role("button", name="Live").click()
    scene.paid = 30000
    assert scene.call("refund", order=1, cents=20000) == first
    page.locator(f"#{first}-approve").click()
    expect(page.get_by_role("status")).to_contain_text("changed while you were looking")
    expect(page.locator(f"#{first}")).to_contain_text("30000")
    assert scene.agent.state(first) == "waiting"

    # Nor does a live update slip new facts under the button.
    page.get_by_role("button", name="Live").click()
    for paid in (None, 31000):
        if paid:
            scene.paid = paid
            scene.call("refund", order=1, cents=20000)
            expect(page.locator(f"#{first}")).to_contain_text("31000")
        expect(page.locator(f"#{first}-approve")).to_be_disabled()
        expect(page.locator(f"#{second}-approve")).to_be_enabled()
        expect(page.locator("body")).not_to_contain_class("settling")
        page.get_by_role("button", name="I have read it again").click()
        expect(page.locator(f"#{first}-approve")).to_be_enabled()
    page.get_by_role("button", name="Live").click()
    expect(page.locator("body")).not_to_contain_class("settling")

    # The first goes, and the second's button takes its place. A press at that instant is ignored.
    page.evaluate(
        """id => new MutationObserver((_, watch) => {
        if (document.querySelectorAll('.card').length > 1) return;
        watch.disconnect();
        document.getElementById(id).click();
    }).observe(document.body, {childList: true, subtree: true})""",
        f"{second}-approve",
    )
    lead.fetch(f"/inbox/{first}", {"act": "reject", "shown": ""})
    page.get_by_role("button", name="Live").click()
    expect(page.locator(".card")).to_have_count(1)
    expect(page.locator("body")).not_to_contain_class("settling")
    assert scene.agent.state(second) == "waiting"


def test_a_long_call_is_approved_only_where_all_of_it_is_shown(project, visit):
    shop = Shop(project)
    project.stdio().call("refund", REFUND | {"memo": "x" * 100_000 + "the end"})
    page = visit(project.serve().url, shop.people.token("ana"), PHONE).open("/inbox")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    page.get_by_role("link", name="Read the whole call").click()
    expect(page.get_by_role("button", name="Approve")).to_have_count(1)
    assert "x" * 100_000 + "the end" in value_of(page, "Arguments").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_letters_written_from_the_right_move_nothing_and_no_call_swells_a_page(project, visit):
    shop = Shop(project)
    agent = project.stdio()
    agent.call("refund", REFUND | {"memo": "\u05d0 100 5000"})
    agent.call("refund", REFUND | {"memo": "a\u200b" * 200_000})
    person = visit(project.serve().url, shop.people.token("ana"))
    left_of = """(root, words) => {
        const nodes = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = new Range();
        while (!nodes.nextNode().data.includes(words));
        range.setStart(nodes.currentNode, nodes.currentNode.data.indexOf(words));
        range.setEnd(nodes.currentNode, range.startOffset + 1);
        return range.getBoundingClientRect().left;
    }"""
    arguments = value_of(person.open("/inbox"), "Arguments").first
    places = [arguments.evaluate(left_of, words) for words in ("\u05d0", "100 ", "5000")]
    assert places == sorted(places)
    page = person.fetch(f"/inbox/{project.log()[1]['id']}")[1]
    assert r"a\u200b" * 200_000 in page
    assert len(page) < 1_500_000


def test_the_travel_run_shows_who_may_read_the_passport_and_never_what_it_says(scene, visit, project):
    scene.travel()
    person = visit(scene.url, scene.viewer)
    page = person.open("/runs")
    page.get_by_role("link", name="travel").click()
    passport = page.locator("tbody tr", has_text="identity/passport").filter(has=page.locator(".row-link"))
    expect(passport.locator(".verdict")).to_have_text(["allow", "deny"])
    expect(passport.locator(".who")).to_have_text(["child · verify_identity", "root · understand_disruption"])
    expect(passport.last).to_contain_text("NOT_EXERCISABLE_DELEGATE_ONLY")
    expect(page.locator(".node.child .name")).to_have_text(
        ["search_transport", "search_accommodation", "verify_identity"]
    )
    expect(page.locator(".legend")).to_contain_text("up to 2 at once")
    expect(value_of(page, "tokens")).to_have_text("9,700 of 12,000")

    page.locator(".node", has_text="verify_identity").click()
    task = page.locator(".unit[open]")
    expect(task.locator("tr", has_text="The root, directly")).to_contain_text("NOT_EXERCISABLE_DELEGATE_ONLY")
    parent, child = task.locator("tr", has_text="May use").locator("td").all_inner_texts()[1:]
    assert ("passport" in parent, child) == (False, "travel.read on identity/passport")
    expect(value_of(task, "Context given")).to_have_text("understand_disruption")
    expect(value_of(task, "Withheld")).to_contain_text("search_transport")
    assert set(json.loads(value_of(task, "What passed").inner_text()).values()) == {True}

    # Going back through the run, the graph widens to two children and narrows again.
    steps, running = int(page.get_by_role("slider").get_attribute("max")), []
    for step in range(steps):
        page.get_by_role("slider").fill(str(step))
        expect(page.locator(".scrubber")).to_contain_text(f"Step {step} of")
        running.append(page.locator(".node.busy").count())
    assert (running[0], max(running), running.count(2), running[-1]) == (0, 2, 1, 1)

    secrets = json.loads((project.root / "data/identity/passport.json").read_text())
    number = next(it for it in secrets.values() if str(it).startswith("P-SYNTHETIC-"))
    visited = []
    for path in every_page(person):
        visited.append(path)
        assert number not in page.content(), path
        assert "2028-05-01" not in page.content(), path
    assert {f"/actions/{it['id']}" for it in project.log()} < set(visited)


def test_a_delegation_by_hand_is_drawn_too(scene, visit):
    scene.delegation()
    person = visit(scene.url, scene.viewer)
    page = person.open("/run?caller=support-agent&name=audit")
    person.unfold()
    expect(page.locator(".node .detail")).to_have_text(["live · root", "finished · child", "live · child"])
    expect(value_of(page, "Return gate")).to_contain_text(["ARTIFACT_SCHEMA_VIOLATION", "passed"])
    expect(value_of(page, "Withheld").first).to_contain_text("card")
    assert "4242" not in page.content()


HOSTILE = '"></bdi></pre><script>alert(1)</script><img src=//x onerror=alert(2)>`\u202egnp.exe\u200b'


def test_markup_and_hidden_characters_show_as_text(project, visit):
    shop = Shop(project)
    served, plain = project.serve(), HOSTILE[:-9]
    spelt = plain + r"\u202egnp.exe\u200b"
    host = {"Authorization": f"Bearer {project.token('--caller', plain, '--host')}", "Sayso-Run": plain}
    for path, body in [
        ("actions", {"tool": HOSTILE, "args": {HOSTILE: [HOSTILE]}, "justification": HOSTILE}),
        (
            "actions",
            {"tool": "pay.refund", "args": REFUND | {"memo": f"a\n{HOSTILE}"}, "justification": HOSTILE},
        ),
        ("grants", {"name": plain, "exercise": {"pay.refund": plain}}),
    ]:
        httpx.post(f"{served.url}/v1/{path}", json=body, headers=host, trust_env=False)
    project.run("halt", "--tool", "pay.quote", "--note", HOSTILE)
    for token in (project.token("--viewer", plain), shop.people.token("ana")):
        person, shown = visit(served.url, token), {}
        for path in every_page(person):
            shown[path] = person.page.locator("body").text_content()
            assert not re.search("[\u202e\u200b]", person.page.content()), path
            assert person.page.locator("main :is(script, img), [onerror]").count() == 0, path
        assert all(url.startswith(served.url) for url in person.requests)
        # The argument, the justification and the halt's note.
        assert shown["/inbox"].count(spelt) == 3
        heading = person.open(f"/actions/{project.log()[0]['id']}").get_by_role("heading", level=1)
        assert heading.text_content() == spelt


def test_another_site_can_neither_act_nor_read_nor_frame(scene, visit, provider, project):
    id = scene.troubles()["waiting"]
    lead = visit(scene.url, scene.lead)
    shown = lead.open(f"/inbox/{id}").locator("[name=shown]").input_value()
    # Another port is the same site to a cookie, so this is the hardest case.
    other = lead.context.new_page()
    other.goto(provider.url)
    attempts = """async ([url, body]) => {
        const post = {method: "POST", body};
        const tries = [{...post, mode: "no-cors"}, {...post, headers: {"sayso-proof": ""}}, {}];
        const read = (how) => fetch(url, {credentials: "include", ...how}).then(it => it.text(), () => "");
        return (await Promise.all(tries.map(read))).join("");
    }"""
    body = json.dumps({"act": "approve", "shown": shown})
    assert other.evaluate(attempts, [f"{scene.url}/inbox/{id}", body]) == ""
    with other.expect_console_message(lambda it: "frame-ancestors" in it.text):
        other.set_content(f'<iframe src="{scene.url}/inbox"></iframe>')
    assert other.frames[1].locator("#page").count() == 0
    other.set_content(
        f'<form method=post action="{scene.url}/inbox/{id}"><button name=act value=approve>go</form>'
    )
    with other.expect_response("**/inbox/*") as posted:
        other.click("button")
    assert posted.value.status == 403
    assert (scene.agent.state(id), project.log("approval")) == ("waiting", [])
    assert lead.fetch(f"/inbox/{id}", json.loads(body))[0] == 200


@pytest.mark.timeout(300)
@pytest.mark.parametrize(("theme", "viewport"), [("light", WIDE), ("dark", PHONE)])
def test_every_page_is_accessible_and_every_field_is_labelled(scene, visit, theme, viewport):
    assert visit(scene.url, viewport=viewport, color_scheme=theme).faults() == []
    scene.delegation()
    scene.travel()
    scene.troubles()
    person = visit(scene.url, scene.viewer, viewport, color_scheme=theme)
    for path in every_page(person):
        assert [it for it in person.faults() if it[1] in ("serious", "critical")] == [], path
        assert person.page.locator("main :is(dt, th):not(:has(.basis))").count() == 0, path
        assert person.page.evaluate("document.documentElement.scrollWidth") <= viewport["width"], path
    lead = visit(scene.url, scene.lead, viewport, color_scheme=theme)
    lead.open("/inbox")
    assert lead.faults() == []


def test_the_log_is_verified_and_exported_and_looking_writes_nothing(scene, visit, project):
    ids, person = scene.troubles(), visit(scene.url, scene.viewer)
    before = project.json("log")
    assert len(list(every_page(person))) > 8
    page = person.open("/evidence")
    page.get_by_role("button", name="Verify").click()
    expect(value_of(page, "Result")).to_contain_text("verified")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    project.run("verify", download.value.path(), "--key", value_of(page, "Public key").inner_text())
    assert person.context.request.get(download.value.url).status == 401
    assert project.json("log") == before

    project.run("erase", "--run", "ticket-412")
    expect(value_of(person.open(f"/actions/{ids['denied']}"), "Arguments")).to_have_text("It was erased.")
    assert person.fetch(f"/inbox/{ids['denied']}")[0] == 410
    assert "6604" not in person.open("/").content()
    with sqlite3.connect(project.store) as store:
        store.execute(
            "UPDATE records SET payload = replace(payload, '1900', '19') WHERE payload LIKE '%3318%'"
        )
    expect(person.open("/").locator("tbody tr").first).to_contain_text("was edited")
    expect(person.open(f"/actions/{ids['succeeded']}").locator("main")).to_contain_text(
        "altered outside sayso"
    )
    person.open("/evidence").get_by_role("button", name="Verify").click()
    expect(value_of(page, "Result")).to_contain_text("broken")


def test_the_inspector_cannot_reach_the_runtime():
    tree = ["cargo", "tree", "--offline", "--package", "sayso-inspector", "--prefix", "none"]
    crates = set(re.findall(r"^sayso\S*", subprocess.check_output(tree, cwd=TESTS, text=True), re.MULTILINE))
    assert crates == {"sayso-inspector", "sayso-core", "sayso-evidence", "sayso-store"}


def test_the_demo_ends_in_the_inspector(project, visit):
    demo = project.spawn(
        [BINARY, "demo", "--inspect"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    url, fragment = next(
        it for line in demo.stdout if (it := re.search(r"(http://\S+)(/#token=\S+)", line))
    ).groups()
    person = visit(url)
    person.page.goto("about:blank")
    page = person.open(fragment)
    expect(page.locator("tbody tr", has_text="9000")).to_contain_text("deny")
    expect(page.locator(".count")).to_have_text("1")
    assert "token" not in page.url
    demo.communicate("\n")
    assert demo.returncode == 0
    eventually(lambda: "not answering" in page.get_by_role("status").inner_text())
