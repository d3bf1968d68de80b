"""The list of experiments and studies, and the pages that it opens."""

import gc
import json
import re
import weakref

import pytest
from playwright.sync_api import expect

import cloudrl
from cloudrl.state.locate import Locator
from cloudrl.ui.live import kept, watched_list
from cloudrl.ui.live.watcher import Watcher
from tests.studies import write_gated_study
from tests.testbed.waiting import wait_until
from tests.ui.live.client import MARKUP, get, run_names, shown

pytestmark = pytest.mark.slow

TRAIN = 'echo "{\\"step\\": 1, \\"return\\": $CLOUDRL_SEED, \\"loss\\": 7}" > metrics.jsonl'


@pytest.fixture
def submit(study):
    study.write("train.sh", TRAIN)
    return lambda name, **keys: cloudrl.submit(
        name=name, **{"command": "sh train.sh", "seeds": 1} | keys
    )


def remove(*what):
    cloudrl.rm(*what, confirm=lambda question: True)


def legend(page):
    """Returns each configuration's style, by its label."""
    entries = page.locator("[data-part=legend] li")
    read = "all => all.map(li => [li.querySelector('label').innerText.trim(), li.className])"
    return dict(entries.evaluate_all(read))


@pytest.mark.long
def test_the_list_is_live_and_opens_any_choice_with_its_own_settings(study, submit, serve, page):
    url = serve()
    page.goto(url)
    expect(page.locator("main")).to_contain_text("There is no experiment yet in")
    submit("ppo+é", seeds=2)
    submit("dqn")
    submit("dqn", reset=True)
    study.write("sac.yaml", "name: sac\ncommand: sh train.sh\nseeds: 1\nreport: {metric: loss}")
    study.run("submit", "sac.yaml")
    names = page.locator(".name > a")
    expect(names).to_have_text(["sac", "dqn", "ppo+é"])
    expect(page.locator("tbody tr").last).to_contain_text("2 succeeded")

    page.get_by_label("Compare dqn@1").check()
    page.get_by_label("Find experiments").fill("PPO succeeded")
    expect(names).to_have_text(["ppo+é"])
    page.get_by_label("Compare ppo+é").check()
    page.get_by_role("link", name="Compare dqn@1, ppo+é").click()
    other = page.context.browser.new_page()
    other.goto(f"{url}view/sac/")

    expect(page.locator("tr[data-run]")).to_have_count(3)
    expect(page.locator("[data-part=curves] h2")).to_contain_text("return")
    expect(other.locator("[data-part=curves] h2")).to_contain_text("loss")
    other.close()
    page.go_back()
    expect(page.get_by_label("Compare ppo+é")).to_be_checked()
    remove("ppo+é")
    expect(names).to_have_count(0)
    page.get_by_label("Find experiments").fill(MARKUP)
    page.reload()
    expect(page.get_by_label("Find experiments")).to_have_value(MARKUP)


@pytest.mark.long
def test_what_stays_keeps_its_colour_and_label_and_what_goes_is_told(submit, serve, page):
    submit("ppo", grid={"lr": [1]})
    submit("dqn", grid={"lr": [1, 2]}, seeds=2)
    page.goto(serve("ppo", "dqn"))
    rows, header = page.locator("tr[data-run]"), page.locator("header")
    expect(rows).to_have_count(5)
    before = legend(page)
    assert len(set(before.values())) == 3

    remove("ppo")
    expect(header).to_contain_text("'ppo' was removed")
    remove("dqn", "lr=1")
    expect(header).to_contain_text("2 runs of 'dqn' were removed")
    assert legend(page) == {"dqn,lr=2": before["dqn,lr=2"]}
    expect(page.locator("[data-part=verdicts]")).not_to_contain_text("lr=1")
    expect(page.locator("[data-part=verdicts]")).to_contain_text("dqn,lr=2")

    submit("dqn", grid={"lr": [2]}, seeds=2, reset=True)
    expect(header).to_contain_text("2 runs of 'dqn' were archived as 'dqn@1'")
    remove("dqn")
    expect(header).to_contain_text("There are no runs.")

    submit("ppo", grid={"lr": [3, 1]})
    expect(header).to_contain_text("1 run of 'ppo' was removed and submitted again")
    expect(rows).to_have_count(2)
    after = legend(page)
    assert after["ppo,lr=1"] == before["ppo,lr=1"]
    assert after["ppo,lr=3"] not in before.values()


@pytest.mark.long
def test_a_study_shows_its_stages_as_status_does_and_opens_each(study, serve, page):
    write_gated_study(study)
    study.run("submit", "--detach")
    study.wait_until_told("began")
    cards, header = page.locator(".study li"), page.locator("header")
    try:
        page.goto(serve())
        expect(cards).to_have_text([re.compile("train running"), re.compile("waits for 'train'")])
        expect(header).to_contain_text("This stage has no runs yet")
        cards.first.click()
        expect(page.locator("tr[data-run^='paper.train.']")).to_have_count(1)
        cards.last.click()
        expect(page.locator("h1")).to_have_text("paper: test")
    finally:
        study.open("go")
    expect(page.locator("[data-part=verdicts]")).to_contain_text("paper.test")
    expect(page.locator(".standing")).to_have_text(["done", "done"])
    expect(page.locator(".controller")).to_have_count(1)

    page.get_by_role("link", name="Experiments").click()
    study.write("train.py", "print('edited')")

    expect(page.locator(".standing")).to_have_text(["stale", "stale"])
    told = [line for line in study.run("status").stdout.splitlines() if " stale: " in line]
    expect(page.locator(".trouble")).to_have_text(told)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("button", name="study: train, test").click()
    expect(cards).to_have_count(0)


@pytest.mark.long
def test_a_study_on_batch_tells_its_cost(study, aws, stack, serve):
    aws.give_hosts("cpu", "m6i.xlarge", spot=False)
    aws.set_market(on_demand={"m6i.xlarge": 0.2})
    study.script("pass")
    file = {"name": "paper", "command": "python train.py", "stages": {"train": {"seeds": 1}}}
    study.write("cloudrl.yaml", json.dumps(file))
    study.start("submit", "--queue", "cpu")
    wait_until(lambda: aws.requests("SubmitJob"))
    (cost,) = re.findall("Cost so far: .*", study.run("status", "paper").stdout)

    assert cost in shown(f"{serve()}list/", "experiments", "Its controller is running. Cost")


def test_a_page_that_nobody_looks_at_is_let_go_and_still_remembers(submit, serve, monkeypatch):
    watchers, update = weakref.WeakSet(), Watcher.update
    monkeypatch.setattr(Watcher, "update", lambda self: watchers.add(self) or update(self))
    submit("ppo", grid={"lr": [1, 2]})
    url = serve()
    assert len(run_names(url)) == 2
    assert len(watchers) == 1

    with monkeypatch.context() as hasty:
        hasty.setattr(kept, "_SPARED_IDLE", 0)
        wait_until(lambda: gc.collect() < 0 or not watchers)
    remove("ppo", "lr=1")

    assert "1 run of 'ppo' was removed" in shown(url, "head")
    assert "lr=2" in shown(url, "legend")


def test_names_that_are_shared_unknown_or_of_files(study, submit, serve):
    submit("ppo", seeds=2)
    submit("ppo", store="../other")
    cloudrl.pull("ppo", bundle="ppo.zip")
    url = serve()

    other, own = re.findall(r'href="\.\./(view/[^"]+)', shown(f"{url}list/", "experiments", "<tr"))

    assert (len(run_names(url + own)), len(run_names(url + other))) == (2, 1)
    for address, why in {
        f"{own[:-1]}+{other.removeprefix('view/')}": "Open one at a time",
        "view/pppo/": "Did you mean",
        "view/ppo:train/": "has no stages",
        "view/ppo.zip/": "is a file",
        "view/..%2F..%2Fother/": "There is no experiment",
    }.items():
        reply = get(url + address)
        assert (reply.status, why in reply.body.decode()) == (404, True)
    assert len(run_names(f"{serve('ppo.zip')}view/ppo.zip/")) == 1
    with pytest.raises(cloudrl.Refused, match="--where"):
        serve("ppo", where={"lr": "1"})


@pytest.mark.long
def test_a_buckets_experiments_at_rest_take_turns(submit, aws, stack, monkeypatch):
    monkeypatch.setattr(watched_list, "_BUCKET_EVERY", 0)
    monkeypatch.setattr(watched_list, "_IDLE_AT_A_TIME", 1)
    for name in "abc":
        submit(name, store=f"s3://{stack.bucket}")
    watched = watched_list.WatchedList(Locator)
    watched.update()
    checked = []

    for _ in range(3):
        before = len(aws.requests())
        watched.update()
        assert {each.operation for each in aws.requests()[before:]} == {"ListObjectsV2"}
        checked.append(len(aws.requests()) - before)
    submit("a", seeds=2, store=f"s3://{stack.bucket}")
    watched.update()

    assert checked == [4] * 3  # the projects, the names, and one's submissions and requests
    assert watched.listing.entries[0].overview.states == {"succeeded": 2}


@pytest.mark.long
def test_a_page_follows_a_stage_that_is_submitted_with_more_searches(study, serve):
    study.script('log(step=1, reward=float(sys.argv[sys.argv.index("--x") + 1]))')
    search = {"tune": {"budget": 2, "space": {"x": "uniform(0,1)"}}, "seeds": 1}
    file = {"name": "paper", "command": "python train.py", "stages": {"search": search}}
    study.write("cloudrl.yaml", json.dumps(file | {"variants": {"A": {"params": {"v": 1}}}}))
    cloudrl.submit()
    url = serve()
    assert len(run_names(url)) == 2

    variants = {"A": {"params": {"v": 1}}, "B": {"params": {"v": 2}}}
    study.write("cloudrl.yaml", json.dumps(file | {"variants": variants}))
    cloudrl.submit()

    shown(url, "head", "B: picked x=")
    assert len(run_names(url)) == 4
    remove("paper")
    shown(url, "head", "There are no runs.")
    shown(f"{url}list/", "experiments", "There is no experiment yet")


@pytest.mark.long
def test_a_page_takes_a_new_submissions_settings_and_outlasts_its_flags(study, submit, serve):
    submit("ppo", grid={"lr": [1, 2]})
    url = serve(where={"lr": "1"})
    shown(url, "verdicts", "<td>1</td>")

    remove("ppo", "lr=1")

    shown(url, "head", "--where")
    assert run_names(url) == []
    study.write("cloudrl.yaml", "report: {metric: loss}")
    submit("ppo", grid={"lr": [1, 2]})
    shown(url, "verdicts", "<td>7</td>")
    assert "--where" not in shown(url, "head")
