"""The page, `highwater.js` and the command give the same answers and warnings."""

import json
import shutil
from typing import NamedTuple

import pytest
from browsing import ask_for_largest_batch, downloaded_json, fill_in, header_button, tab
from conftest import ask, run
from made_up import BATCH_2, BATCH_4, write_cut_short, write_profiled_job, write_two_gpu_run
from playwright.sync_api import expect

CAPACITY = "1GiB"
ASK_IN_JAVASCRIPT = """async ({ small, large, ranks, capacity }) => {
    const { open, job, predict } = await import("./highwater.js");
    const fetchFile = async (name) => new File([await (await fetch("../" + name)).blob()], name);
    const [old, newer] = await Promise.all([small, large].map(async (name) => open(await fetchFile(name))));
    const [firstRank, ...otherRanks] = await Promise.all(ranks.map(fetchFile));
    return {
        report: await old.report(),
        replay: await old.replay({ allocator: "pytorch", capacity }),
        fit: await old.fit({ capacity }),
        diff: await old.diff(newer),
        predict: await predict({ 2: old, 4: await fetchFile(large) }, { capacity }),
        job: await job([await open(firstRank), ...otherRanks]),
    };
}"""


class Recordings(NamedTuple):
    small: str
    large: str
    ranks: list[str]


def one_device():
    small = shutil.copy(BATCH_2, "small.json.gz")
    large = shutil.copy(BATCH_4, "large.json.gz")
    return Recordings(small, large, [shutil.copy(BATCH_2, "rank0.gz"), write_cut_short(BATCH_2, "rank1.json", 0.5)])


def several_gpus():
    ranks = write_profiled_job([f"rank{rank}.json" for rank in range(4)])
    return Recordings(write_two_gpu_run("small.pickle", 2), write_two_gpu_run("large.pickle", 4), ranks)


def paragraphs_of(command):
    """What the command prints, with each wrapped paragraph on one line again."""
    paragraphs = []
    for line in run(*command).stdout.decode().splitlines():
        is_continued = line.startswith("   ") and paragraphs and paragraphs[-1]
        if is_continued:
            paragraphs[-1] += f" {line.strip()}"
        else:
            paragraphs.append(line.strip())
    return [" ".join(paragraph.split()) for paragraph in paragraphs]


def assert_printed(elements, command):
    """The command prints the text of each of the page's elements."""
    expect(elements.first).to_be_visible()
    printed = " ".join(paragraphs_of(command))
    assert [text for text in elements.all_inner_texts() if text not in printed] == []


def warnings_printed_by(*commands):
    paragraphs = [paragraph for command in commands for paragraph in paragraphs_of(command)]
    return {paragraph.removeprefix("Warning: ") for paragraph in paragraphs if paragraph.startswith("Warning: ")}


def warnings_on(page):
    return set(page.locator(".warning").all_inner_texts())


@pytest.mark.parametrize("make_recordings", [one_device, several_gpus])
def test_the_page_the_script_and_the_command_agree(page, view, static_site, make_recordings):
    small, large, ranks = make_recordings()
    commands = {
        "report": ["report", small],
        "replay": ["replay", small, "--allocator", "pytorch", "--capacity", CAPACITY],
        "fit": ["fit", small, "--capacity", CAPACITY],
        "diff": ["diff", small, large],
        "predict": ["predict", "--sample", f"2={small}", "--sample", f"4={large}", "--capacity", CAPACITY],
        "job": ["report", *ranks],
    }
    answers = {name: ask(*command) for name, command in commands.items()}
    assert answers["job"]["job"] and answers["fit"]["warnings"]

    page.goto(static_site)
    question = {"small": small, "large": large, "ranks": ranks, "capacity": CAPACITY}
    # JavaScript rounds a Unix time in nanoseconds.
    expected = page.evaluate("JSON.parse", json.dumps({**answers, "job": answers["job"]["job"]}))
    assert page.evaluate(ASK_IN_JAVASCRIPT, question) == expected

    page.goto(view(small, large))
    assert downloaded_json(page) == answers["report"]

    tab(page, "What if")
    fill_in(page, "Capacity", CAPACITY)
    expect(page.get_by_label("What would fit")).to_contain_text("It fits")
    assert_printed(page.get_by_label("The replay").locator("p, dd"), commands["replay"])
    assert_printed(page.get_by_label("What would fit").locator("p"), commands["fit"])
    # The page marks a fit's caveats as warnings too.
    assert warnings_on(page) >= warnings_printed_by(commands["replay"], commands["fit"]) != set()

    tab(page, "Compare")
    assert_printed(page.get_by_label("Differences").locator("li"), commands["diff"])
    assert warnings_on(page) == warnings_printed_by(commands["diff"])

    prediction = ask_for_largest_batch(page, {small: 2, large: 4}, CAPACITY)
    expect(prediction.locator("h2")).to_contain_text(f"is {answers['predict']['batch']}.")
    assert_printed(prediction.locator("h2, strong, .quiet"), commands["predict"])
    assert warnings_on(page) == warnings_printed_by(commands["predict"])

    page.goto(view(*ranks))
    expect(header_button(page, "Job")).to_have_attribute("aria-current", "page")
    assert_printed(page.get_by_label("The job").locator("h2, dt, dd"), commands["job"])
    assert downloaded_json(page) == answers["job"]
    shown = " ".join(warnings_on(page))
    for report in answers["job"]["recordings"]:
        assert [warning for warning in report["warnings"] if warning["message"] not in shown] == []
