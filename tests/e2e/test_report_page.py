"""The page of gpufarm-report --html, used in a real browser."""

import pytest
from browser import Browser
from journals import begin, moment, view

pytestmark = pytest.mark.external

HOSTILE = "</script><!--<script><img src=x onerror=document.title='owned'> & @DATA@"
IDS = "#rows .row > :first-child"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(farm, browser):
    def show():
        view(farm, "--html", "page.html")
        browser.open(farm / "page.html")
        return browser

    yield show
    assert not browser.seen("Runtime.exceptionThrown", "Log.entryAdded")
    assert len(browser.seen("Network.requestWillBeSent")) == 1


@pytest.fixture
def page(farm, show):
    journal = begin(farm)
    journal.slots(1, model="A100", memory_bytes=40 << 30)
    journal.ran(1, "train small", 2, task={"tags": "size=s\n"})
    journal.ran(2, "train large", 6, start=2)
    journal.ran(3, "crash", 2, start=8, outcome="failed", output=b"ValueError: no\n")
    journal.task(4, "waiting")
    journal.add(
        "sample", host="n1", slot=0, time_us=moment(10), busy_percent=73, memory_bytes=1 << 30
    )
    journal.close(10)
    return show()


def test_the_table_sorts_and_filters(page):
    assert page.texts(".figure strong")[:2] == ["2 of 4", "10.0s"]
    time = page.texts("#columns button").index("Time") + 1
    for expected in ["1324", "2134"]:
        page.click(f"#columns button:nth-child({time})")
        assert page.texts(IDS) == list(expected)
    page.type("#search", "TRAIN size=s")
    assert (page.texts(IDS), page.texts("#count")) == (["1"], ["1 of 4"])


def test_the_histogram_filters_the_table(page):
    page.click("#histogram", across=0.92)
    assert page.texts(IDS) == ["2"]
    page.click("#range")
    assert len(page.texts(IDS)) == 4


def test_the_timeline_zooms_and_opens_tasks(page):
    def tip(across):
        page.mouse("mouseMoved", "#timeline", across, 0.1)
        return page.texts("#tip")[0]

    assert "train large" in tip(0.5) and "73% utilisation" in tip(0.5)
    for kind, across in [("mousePressed", 0.9), ("mouseMoved", 0.95), ("mouseReleased", 0.95)]:
        page.mouse(kind, "#timeline", across, 0.1)
    assert "crash" in tip(0.5)
    page.click("#zoom-all")
    assert "train large" in tip(0.5)
    page.click("#timeline", 0.95, 0.1)
    assert page.texts("dialog[open] pre") == ["crash", "ValueError: no\n"]


def test_the_theme_follows_the_system_and_the_button(page):
    def colours():
        return page.evaluate(
            "[getComputedStyle(document.body).backgroundColor, $('timeline').toDataURL()]"
        )

    seen = {}
    for scheme in ["dark", "light"]:
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.call("Emulation.setEmulatedMedia", features=features)
        seen[scheme] = colours()
    assert all(dark != light for dark, light in zip(seen["dark"], seen["light"]))
    page.click("#theme")
    assert colours()[0] == seen["dark"][0]


def test_markup_in_users_text_stays_text(farm, show):
    journal = begin(farm, command_line=HOSTILE)
    journal.slots(1, host=HOSTILE, model=HOSTILE)
    members = {"host": HOSTILE, "cold_reason": HOSTILE, "output": HOSTILE.encode()}
    journal.ran(1, HOSTILE, 1, outcome="failed", task={"tags": f"a={HOSTILE}\n"}, **members)
    journal.close(1)

    page = show()
    page.click("#rows .row")
    assert page.texts("dialog[open] pre") == [HOSTILE, HOSTILE + "\n"]
    assert page.texts("img") == [] and page.texts("title") == ["tasks.txt · gpufarm"]


def test_an_empty_run_has_a_page(farm, show):
    begin(farm).close(0)
    assert show().texts(".figure strong")[0] == "0 of 0"


def test_a_hundred_thousand_tasks_need_few_elements(farm, show):
    journal = begin(farm)
    journal.slots(100)
    for id in range(1, 100_001):
        journal.ran(id, f"run --seed={id};", 0.5, start=id // 100, slot=id % 100)
    journal.close(1001)

    page = show()
    page.evaluate("$('scroller').scrollTop = 1e9")
    assert page.texts(IDS)[-1] == "100000"
    assert page.evaluate("document.querySelectorAll('*').length") < 1000
    page.type("#search", "seed=77777;")
    assert page.texts(IDS) == ["77777"]


def test_an_attempt_shows_what_it_was_made_from(farm, show):
    journal = begin(farm)
    journal.slots(1)
    journal.ran(
        1, "fit", 2, inputs="3@7 <b>my data\n+ log\n", packages="2.1 torch\n", outputs="w m.pt\n"
    )
    journal.close(10)
    page = show()
    page.evaluate("openDetails(tasks[0])")
    assert {"3@7 <b>my data", "torch 2.1", "m.pt"} <= set(page.texts("#details dd"))
    assert "torch 2.1" in page.texts("#provenance dd")
