"""The main jobs in Firefox. Playwright drives only a Firefox of its own, so these tests use Selenium."""

import os

import pytest
from conftest import FIXTURES, OOM, RESNET, run
from made_up import BATCH_2, BATCH_4, write_profiled_job
from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.05


@pytest.fixture(scope="module")
def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = os.environ["FIREFOX"]
    options.add_argument("--headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(os.environ["GECKODRIVER"])) as driver:
        driver.set_window_size(1280, 900)
        driver.set_script_timeout(TIMEOUT_SECONDS)
        yield driver


def find(firefox, selector, text=""):
    """Waits for an element that has the text."""

    def first_match(_):
        elements = firefox.find_elements(By.CSS_SELECTOR, selector)
        return next((element for element in elements if text in element.get_property("textContent")), None)

    wait = WebDriverWait(firefox, TIMEOUT_SECONDS, POLL_SECONDS, [StaleElementReferenceException])
    return wait.until(first_match, f"no {selector} has the text {text!r}")


def tab(firefox, name):
    find(firefox, "nav button", name).click()


def test_a_failure_is_explained_and_a_setting_found(firefox, view):
    firefox.get(view())
    find(firefox, ".examples")
    find(firefox, "header input[type=file]").send_keys(str(OOM))
    find(firefox, ".peak", "1.86 GiB")
    tab(firefox, "Address map")
    find(firefox, ".summary", "1.86 GiB in 1 segment")
    tab(firefox, "Memory")
    find(firefox, "table td button").click()
    find(firefox, "aside", "gen_stand_in.py")
    tab(firefox, "What if")
    find(firefox, "[aria-label='What would fit'] li button", "expandable_segments:True").click()
    find(firefox, "[aria-label='The replay']", "The replay completes")
    firefox.back()
    find(firefox, "[aria-label='The replay']", "The replay runs out of memory")


def test_the_graph_and_the_timeline_are_drawn_and_zoomed(firefox, view):
    firefox.get(view(RESNET))
    tab(firefox, "Cost graph")
    # An element's own click refuses an SVG group, which is never the topmost element at any point.
    ActionChains(firefox).click(find(firefox, ".box[aria-label=stem]")).perform()
    find(firefox, ".box[aria-label=Conv2D]")
    tab(firefox, "Time")
    find(firefox, ".lanes path")
    tab(firefox, "Memory")
    find(firefox, ".peak-mark", "peak 439.3 MiB")
    ActionChains(firefox).click(find(firefox, "[aria-label='Memory chart']")).send_keys("w").perform()
    WebDriverWait(firefox, TIMEOUT_SECONDS).until(lambda _: "from=" in firefox.current_url)


def test_two_runs_are_compared_and_give_a_prediction(firefox, view):
    firefox.get(view(BATCH_2, BATCH_4))
    tab(firefox, "Compare")
    find(firefox, "[aria-label=Differences]", "Peak on cpu: 81.4 MiB to 120.1 MiB")
    find(firefox, "header button", "Predict").click()
    find(firefox, ".samples input").click()
    ActionChains(firefox).send_keys("2", Keys.TAB, "4", Keys.TAB, Keys.TAB, "1GiB", Keys.ENTER).perform()
    find(firefox, "[aria-label='The prediction']", "The largest batch that fits in 1.00 GiB is 48.")


def test_the_offline_page_shows_a_job_and_resizes_a_model(firefox, tmp_path):
    ranks = write_profiled_job([f"rank{rank}.json" for rank in range(3)])
    run("view", *ranks, FIXTURES / "onnx/dense.onnx", "-o", "page.html")
    firefox.get((tmp_path / "page.html").as_uri())
    find(firefox, "[aria-label='The job'] button", "See the straggler, rank 2").click()
    find(firefox, ".peak", "10.0 MiB")
    find(firefox, "nav", "PyTorch profile")
    find(firefox, "header option", "dense.onnx").click()
    find(firefox, "nav", "ONNX model")
    tab(firefox, "What if")
    find(firefox, "input[type=number]").send_keys("1000", Keys.ENTER)
    find(firefox, "[aria-label='The replay']", "The replay completes")


def test_the_javascript_interface(firefox, static_site):
    firefox.get(static_site)
    fits = firefox.execute_script(
        """return (async () => {
            const { open } = await import(arguments[0] + "highwater.js");
            const contents = await (await fetch(arguments[0] + "examples/oom-fragmented.pickle.gz")).blob();
            const recording = await open(new File([contents], "snapshot"));
            return [(await recording.fit({ capacity: "2GiB" })).fits, (await recording.fit({ capacity: "1GiB" })).fits];
        })()""",
        static_site,
    )
    assert fits == [True, False]
