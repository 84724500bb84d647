"""Every kind of page in Chromium. The `page` fixture fails a test on any console message or request to a network."""

import pytest

from evaluate.logs.stage import Logs
from evaluate.report.stage import Report
from shared.trajectory.record import Call, Compacted, Edit, Observation, Output, Replacement, Usage
from tests.evaluate.browser import chromium
from tests.evaluate.test_logs import session
from tests.evaluate.test_report import MARKUP, stored, story
from tests.evaluate.test_viewer import rollout
from tests.helpers import run_here, write_lines

pytestmark = pytest.mark.slow

WIDE = "w" * 300
KINDS = {
    "first": "report/index.html",
    "run": "report/pages/2/index.html",
    "training run": "report/pages/3/index.html",
    "trajectory": "report/pages/2/1.html",
    "long trajectory": "report/pages/2/4.html",
    "two runs": "report/pages/2/vs-1.html",
    "pair": "report/pages/2/vs-1-1.html",
    "logs": "logs/index.html",
}


def long_rollout(reward, fourth):
    """Twelve commands after long prose. The seventh's result has a needle in its middle."""
    commands = [f"cat file-{number}" for number in range(1, 13)]
    commands[3] = fourth
    run = rollout("long", reward, f"{MARKUP}\n{WIDE}", commands=commands, prose="Let me think.\n" * 40)
    run.events[14] = Observation(text="hay\n" * 200 + "a Needle (1)\n" + "hay\n" * 200 + WIDE, call_id="1", exit_code=1)
    run.events[-1:-1] = [
        Edit(by=MARKUP, replacements=[Replacement(positions=[2], text=MARKUP)]),
        Compacted(summary=f"{MARKUP} {WIDE}", proactive=False),
        Output(text="", calls=[Call(id="2", name=WIDE, arguments={WIDE: [MARKUP]})], usage=Usage(input_tokens=9)),
        Observation(text=f"{MARKUP} {WIDE}"),
    ]
    run.grade = run.grade.model_copy(update={"patch": MARKUP, "parts": {MARKUP: {"found": reward}}})
    return run


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my rüns (1)")
    for name, label, wins in (("base", "Base", 0), ("ours", MARKUP, 1)):
        rollouts = [story(MARKUP, 1), long_rollout(wins, f"cat {name}"), rollout(WIDE, 1 - wins, WIDE)]
        rollouts += [rollout("failed-once", 1, commands=["ls"] * 10), rollout("a", 0, "The answer is wrong: 5")]
        rollouts += [rollout("z", 0, MARKUP, commands=["ls"] * 9)]
        stored(folder / name, label, "set", rollouts)
    training = stored(folder / "rl", None, "", [story("t", 1)], stage="rl")
    training.write_rows("metrics.jsonl", [{"step": step, "reward": step / 4, "val/reward": 0.5} for step in (1, 2)])
    run_here(Report, folder / "report", f'runs=["{folder}/base","{folder}/ours","{folder}/rl"]')
    log = write_lines(folder / "log.jsonl", session("a", 40, tool=MARKUP))
    run_here(Logs, folder / "logs", f'logs="{log}"')
    return {kind: (folder / path).as_uri() for kind, path in KINDS.items()}


@pytest.fixture(scope="module")
def browser(site):
    with chromium() as browser:
        yield browser


def serious_findings(page):
    found = page.evaluate("axe.run({ preload: false, resultTypes: ['violations'] })")["violations"]
    return [(each["id"], each["nodes"][0]["html"]) for each in found if each["impact"] in ("serious", "critical")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_page_fits_and_is_accessible_on_a_phone_and_a_desk_in_light_and_dark(kind, site, page):
    from axe_playwright_python.base import AXE_SCRIPT

    page.goto(site[kind])
    page.evaluate(AXE_SCRIPT)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    grounds = set()
    for width in (390, 1440):
        page.set_viewport_size({"width": width, "height": 900})
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            grounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert serious_findings(page) == [], (width, scheme)
    assert len(grounds) == 2
    assert page.evaluate("window.ran") is None and page.locator("script:not([src]), [onerror]").count() == 0
    assert kind in ("logs", "training run") or MARKUP in page.inner_text("body")


UNREACHED = """() => [...document.querySelectorAll('a[href], button, input, select, summary')]
    .filter(each => each.checkVisibility() && !each.closest('[aria-hidden]') && !reached.has(each))
    .map(each => each.outerHTML)"""


@pytest.mark.parametrize("kind", KINDS)
def test_tab_reaches_every_control_and_shows_where_it_is(kind, site, page):
    page.goto(site[kind])
    page.evaluate("""() => {
        window.reached = new Set()
        const isMarked = each => getComputedStyle(each).outlineStyle != 'none'
        addEventListener('focusin', ({ target }) => isMarked(target) && reached.add(target))
    }""")
    while controls := page.evaluate(UNREACHED):
        before = page.evaluate("reached.size")
        for _ in controls:
            page.keyboard.press("Tab")
        assert page.evaluate("reached.size") > before, controls


def tab_to(page, control):
    for _ in range(100):
        page.keyboard.press("Tab")
        if control.evaluate("control => control == document.activeElement"):
            return
    pytest.fail("Tab does not reach it")


def follow(page, link):
    tab_to(page, link)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def tasks(page):
    return page.locator("#trajectories tbody tr:visible .task").all_inner_texts()


def test_a_list_is_filtered_by_column_and_sorted_by_keyboard_and_is_the_same_on_the_way_back(site, page):
    page.goto(site["run"])
    tab_to(page, page.get_by_role("button", name="Rounds"))
    page.keyboard.press("Enter")
    assert tasks(page)[-3:] == ["z", "failed-once", "long"]  # 9, 10 and 13
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_label("Filter by Outcome"))
    page.keyboard.type("f")
    assert tasks(page) == ["z", "a", WIDE]
    tab_to(page, page.get_by_label("Filter by Rounds"))
    page.keyboard.type(">= 9")
    assert tasks(page) == ["z"]
    follow(page, page.get_by_role("link", name="z", exact=True))
    assert MARKUP in page.inner_text(".why")
    page.go_back()
    assert tasks(page) == ["z"] and page.get_by_label("Filter by Rounds").input_value() == ">= 9"
    page.go_forward()
    follow(page, page.locator("#list"))
    assert tasks(page) == ["z"] and page.inner_text("output") == "1 of 6 match."

    page.get_by_role("button", name="Clear").click()
    page.get_by_label("Filter by Task").fill("FAILED")
    assert tasks(page) == ["failed-once"]
    page.get_by_role("link", name="The answer is wrong").click()
    page.wait_for_function("() => location.hash == '#cause=The+answer+is+wrong'")
    assert tasks(page) == ["a"]


def test_a_long_run_has_an_outline_and_a_search_and_hides_no_command(site, page):
    page.goto(site["long trajectory"])
    assert page.locator(".outline li span").all_inner_texts()[3:6] == ["cat file-3", "cat ours", "cat file-5"]
    assert page.locator("div.command:visible").count() == 12 and page.locator(".command details").count() == 0
    in_a_box = "[...document.querySelectorAll('.step pre, .text')].some(each => each.scrollHeight > each.clientHeight)"
    assert not page.evaluate(in_a_box)
    needle = page.get_by_text("a Needle")
    assert not needle.is_visible() and page.locator("#step-7").bounding_box()["height"] < 1000
    tab_to(page, page.get_by_label("Search the steps"))
    page.keyboard.type("needle (1")
    assert page.locator(".outline li:visible b").all_inner_texts() == ["7"]
    page.keyboard.press("Enter")
    assert needle.is_visible() and page.inner_text("output") == "1 of 1: step 7"
    marked = "[...CSS.highlights.get('found')].map(each => [each.toString(), each.getBoundingClientRect().top])"
    assert page.evaluate(marked) == [["Needle (1", pytest.approx(page.viewport_size["height"] / 3, abs=2)]]


def test_a_trajectory_shows_its_text_its_context_and_what_was_dropped(site, page):
    page.goto(site["trajectory"])
    assert page.locator("article.observation pre").first.text_content() == "\n" + MARKUP
    assert page.locator("article.opening pre").all_text_contents()[1:3] == ["An example?", MARKUP]
    frame = page.locator(".sawtooth > svg").evaluate("svg => [svg.getBoundingClientRect().top, svg.clientHeight]")
    dots = [dot.bounding_box() for dot in page.locator(".sawtooth circle").all()]
    sizes = [400 * (1 - (dot["y"] + dot["height"] / 2 - frame[0]) / frame[1]) for dot in dots]
    assert sizes == pytest.approx([100, 200, 400, 150], abs=4)
    gone, summary = page.locator(".dropped"), page.locator("div.summary")
    assert "first" in gone.inner_text() and "kept result" not in gone.inner_text()
    left, right = gone.bounding_box(), summary.bounding_box()
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"] and "11 17" in summary.inner_text()
    assert page.locator("ins").all_text_contents() == ["17 "] and page.locator("del").count() == 0


def test_a_pair_is_reached_from_the_first_page_and_is_aligned_where_it_parts(site, page):
    page.goto(site["first"])
    assert page.locator("img").count()
    for image in page.locator("img:visible").all():
        image.scroll_into_view_if_needed()
        assert image.evaluate("async image => { await image.decode(); return image.naturalWidth }") > 100
    follow(page, page.get_by_role("link", name="The tasks on which they differ"))
    follow(page, page.get_by_role("link", name="long", exact=True))
    assert page.inner_text("#parted h2") == "They part at step 4"
    ours, theirs = page.locator("#parted .pair").first.locator("> div").all()
    assert "cat ours" in ours.inner_text() and "cat base" in theirs.inner_text()
    left, right = ours.bounding_box(), theirs.bounding_box()
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    page.set_viewport_size({"width": 390, "height": 900})
    above, below = ours.bounding_box(), theirs.bounding_box()
    assert above["x"] == below["x"] and above["y"] + above["height"] <= below["y"]


def test_pages_read_without_scripts(site, browser):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(site["run"])
        assert len(tasks(page)) == 6 and page.locator("input:visible, button:visible").count() == 0
        page.get_by_role("link", name="long", exact=True).click()
        page.locator("#step-7 .observation summary").click()
        assert page.get_by_text("a Needle").is_visible() and page.locator("input:visible").count() == 0


@pytest.mark.public_data
def test_every_public_trajectory_appears_in_the_viewer(public_data, page, tmp_path):
    run_here(Report, tmp_path, f"runs=[{public_data}/trajectories]")
    page.goto((tmp_path / "pages/1/index.html").as_uri())
    listing = page.inner_text("#trajectories")
    assert all(file.name in listing for file in (public_data / "trajectories").rglob("*.json"))
    for link in page.locator("#trajectories tbody a").evaluate_all("links => links.map(link => link.href)"):
        page.goto(link)
        assert page.locator("article.output").count() == page.locator(".sawtooth circle").count() > 5
