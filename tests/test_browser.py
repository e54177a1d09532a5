"""Reports and comparisons, as a reader finds them in Chromium."""

import json
import math
import re
import shutil
from dataclasses import dataclass

import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

import dlmjax
from dlmjax import methods
from dlmjax.cli.main import main
from dlmjax.methods import selectors
from dlmjax.reports.pages import write_report
from dlmjax.runs.records import Answer, Move, Revision
from tests import chromium
from tests.support import ROOT, edit_records
from tests.test_code_tasks import HUMANEVAL

pytestmark = pytest.mark.xdist_group("stitch")

MARKUP = "</script><img src=x onerror=\"document.title='hit'\"><!-- {{ 1 }} & 🦜"
HOSTILE = rf"{MARKUP} \(\text{{</mtext><img src=x>}} \href{{x}}{{1}} \style{{color:red}}{{2}}\)"
SCORES = {"Sure.": 0.99502, "Close.": 0.8996, "Weak.": 0.2}


def is_one(text, gold):
    return text.endswith(r"\boxed{1}")


def scorer(problem, rollout, steps):
    return [SCORES.get(step.cleaned, 0.5) for step in steps]


@dataclass(frozen=True)
class Solver(methods.Method):
    """Shows itself the evidence, and answers 1."""

    scored: methods.Method
    selector: methods.Confident = methods.Confident()  # noqa: RUF009

    async def answer(self, attempt):
        steps = self.selector(selectors.scored_pool(attempt.answers(self.scored)))
        return Answer(r"\boxed{1}", evidence=[(step.trace, step.number) for step in steps])


@dataclass(frozen=True)
class BySeed(methods.Method):
    texts: tuple[str, ...]

    async def answer(self, attempt):
        return self.texts[attempt.seed]


def worded(text, **fields):
    """An answer whose words were filled in one a step."""
    lengths = [len(word) for word in re.findall(r"\s*\S+", text)]
    return Answer(text, token_lengths=lengths, fill_order=list(range(len(lengths))), **fields)


def evaluated(folder, rows, questions=("?",), **settings):
    task = dlmjax.Task(source=[dlmjax.Problem(each, "1") for each in questions], grade=is_one)
    dlmjax.evaluate(task, rows, out=folder, **settings)
    return folder / "report.html"


@pytest.fixture(scope="module")
def session():
    with chromium.started() as page:
        yield page


@pytest.fixture
def page(session):
    yield session
    assert session.driver.title != "hit" and not session.driver.get_log("browser")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Twelve problems with eight rollouts. In problem n, the first n are right; 11's are long."""

    def rollout(problem, sample):
        steps = {0: "Sure.\nWeak.", 2: "Close.\nSure."}.get(sample, "Weak.\nClose.")
        filler = "and so on " * 120 * (problem == 11)
        return worded(f"{steps}\nSo {filler}\\boxed{{{1 if sample < problem else 2}}}")

    given = methods.Given({p: [rollout(p, sample) for sample in range(8)] for p in range(12)})
    rows = {"single": given, "vote": methods.Vote(given, k=3)}
    rows["mine"] = Solver(methods.Score(given, scorer))
    questions = [rf"{'Pears' if p % 5 else 'Apples'}: \(\frac{{{p}}}{{x}}\)" for p in range(12)]
    return evaluated(tmp_path_factory.mktemp("report"), rows, questions)


def shown(page):
    """The problem's number, as the controls, the list and the question each give it."""
    selectors = "#number, #list [aria-current], #question code"
    return [int(re.search(r"\d+", text)[0]) for text in page.contents(selectors)]


def test_a_problem_has_an_address_that_back_and_a_reload_return_to(page, report):
    page.open(report)
    assert page.are_on_screen("#to-problems")
    page.click("#to-problems")
    page.choose("#method", "single")
    page.choose("#filter", "right in every try")
    page.click("#next")
    page.driver.get("about:blank")
    for go in (page.driver.back, page.driver.refresh):
        go()
        page.wait()
        assert shown(page) == [9, 9, 9]
        assert page.each("#method, #filter", "e.value") == ["right in every try", "single"]
    page.driver.back()
    page.wait()
    assert shown(page) == [8, 8, 8]
    page.open(report, "#problem=99&method=none&view=x&filter=y")
    assert shown(page) == [0, 0, 0]


def test_the_search_finds_words_and_numbers(page, report):
    page.open(report, "#problem=1")
    page.type("#search", "apples")
    assert [text.split(".")[0] for text in page.texts("#list a")] == ["0", "5", "10"]
    page.click("#previous")
    assert shown(page) == [10, 10, 10]
    page.type("#search", Keys.BACKSPACE * 6, "7")
    assert shown(page) == [7, 7, 7]
    page.type("#search", "?!")
    assert page.texts("#count, #list a") == ["None listed, marked for mine"]


def test_filters_and_legends_claim_only_what_the_method_has(page, report):
    page.open(report, "#problem=3&method=single")
    counts = ["right in every try (4)", "right in some tries (7)", "right in no try (1)"]
    assert page.contents("#filter option") == ["all problems (12)", *counts]
    assert page.texts("#methods a") == ["single: 3 of 8 right", "vote: 1", "mine: 1"]
    assert not page.texts(".legend")
    page.choose("#method", "vote")
    assert page.texts(".card b") == ["Sample 0", "Sample 1", "Sample 2"]
    assert page.texts(".picked b") == ["Sample 0"]
    page.choose("#method", "mine")
    page.choose("#filter", "right, though no rollout was")
    assert shown(page) == [0, 0, 0]


def test_tags_say_why_a_step_is_evidence_and_scores_are_rounded_once(page, report):
    page.open(report, "#problem=0&method=mine")
    assert page.texts(".best b") == ["Rollout 2"]
    assert page.texts(".step.evidence .notes") == [
        "≥ δ1.00",
        "best tracejust under δ0.90",
        "≥ δ1.00",
        "anchor0.50",
    ]
    assert "δ = 0.9" in page.texts(".legend")[0]


def test_every_rollout_is_whole_one_can_be_widened_and_the_controls_stay(page, report):
    page.open(report, "#problem=11&method=single")
    [whole], cards = page.boxes(".cards"), page.boxes(".card")
    assert len(cards) == 8 and all(card["width"] > 500 and card["right"] < 1366 for card in cards)
    page.click(".card:nth-child(5) .widen")
    assert page.boxes(".wide")[0]["width"] == whole["width"]
    assert page.run("return scrollY") > 768
    assert page.are_on_screen("#next, #slider, #search, .wide .head")


def test_a_long_replay_plays_on_screen_in_each_rollouts_own_card(page, report):
    page.open(report, "#problem=11&method=single")
    page.type("#slider", Keys.PAGE_DOWN)
    assert page.texts(".card:has(.canvas) b") == [f"Sample {number}" for number in range(8)]
    assert page.are_on_screen(".canvas, .canvas .newest")
    for pane, token in zip(page.boxes(".canvas"), page.boxes(".canvas .newest"), strict=True):
        assert pane["top"] <= token["top"] < token["bottom"] <= pane["bottom"]
    masked = len(page.contents(".masked"))
    page.click("#play")
    WebDriverWait(page.driver, 20, 0.02).until(lambda _: len(page.contents(".masked")) < masked)


def test_formulas_are_rendered_with_their_raw_text_a_click_away(page, report):
    page.open(report, "#problem=3")
    above, below = page.boxes("#question mfrac > *")
    assert above["bottom"] <= below["top"] and "frac" not in page.texts("#question")[0]
    page.click("#question .formula")
    assert page.texts("#question") == [r"Pears: \(\frac{3}{x}\)"]
    page.choose("#view", "raw")
    assert not page.contents("math")


def test_the_theme_follows_the_system_and_the_button(page, report):
    def is_dark():
        return (
            int(re.search(r"\d+", page.each("body", "getComputedStyle(e).background")[0])[0]) < 99
        )

    dark = {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", dark)
    page.open(report)
    assert is_dark()
    page.click("#theme")
    assert not is_dark()


def test_tokens_show_their_probabilities_and_their_revisions(page, tmp_path):
    revisions = [Revision(1, 0, "old"), Revision(2, 0, None)]
    answer = worded("🦜 b c", log_probs=[0, math.log(0.25), -99], revisions=revisions)
    page.open(evaluated(tmp_path, {"mine": methods.Given({0: [answer]})}), "#problem=0")
    page.choose("#view", "probabilities")
    assert page.contents(".card .token") == ["🦜", " b", " c"]
    assert page.each(".card .token", "e.title.slice(-5)") == ["1.000", "0.250", "0.000"]
    assert len({*page.each(".card .token", "getComputedStyle(e).backgroundColor")}) == 3
    seen = []
    for key in (Keys.HOME, Keys.RIGHT, Keys.RIGHT, Keys.RIGHT):
        page.type("#slider", key)
        seen.append("".join(page.contents(".canvas span:not(.masked)")))
    assert seen == ["", "old", " b", "🦜 b c"]


def test_a_searchs_moves_are_shown_by_round(page, tmp_path):
    moves = [
        Move(0, "So ", "kept", 0.9),
        Move(0, MARKUP, "dropped", 0.2),
        Move(1, "1", "answer", parent=0, by="solver"),
    ]
    rows = {"mine": methods.Given({0: [Answer("So 1", moves=moves)]})}
    page.open(evaluated(tmp_path, rows), "#problem=0")
    assert page.contents(".rounds li:first-child .added") == ["So ", MARKUP]
    assert page.texts(".label") == ["#0 · kept", "#1 · dropped", "#2 · from #0 · solver · answer"]
    webdriver.ActionChains(page.driver).move_to_element(page.find(".move.answer")).perform()
    assert page.contents(".path .added") == ["So ", "1"]


def test_a_problem_that_a_method_left_unanswered_is_shown_so(page, tmp_path):
    given = methods.Given({0: [Answer("")], 1: [Answer(r"\boxed{1}")]})
    rows = {"scored": methods.Score(methods.Vote(given), scorer), "given": given}
    page.open(evaluated(tmp_path, rows, "ab"), "#problem=0&method=scored")
    assert page.texts("#methods a") == ["scored: no answer", "given: no answer"]


def test_a_large_pool_counts_all_its_answers_and_shows_a_right_one(page, tmp_path, monkeypatch):
    monkeypatch.setattr("dlmjax.reports.browser._MOST_TEXTS", 5)
    given = methods.Given({0: [Answer(rf"\boxed{{{n}}}") for n in [2] * 7 + [3, 1, 1]]})
    page.open(evaluated(tmp_path, {"best": methods.Oracle(given, k=2)}), "#problem=0")
    assert page.texts(".tally .badge") == ["2 (7)", "1 (2)", "3 (1)"]
    assert page.texts(".card b") == [f"Sample {number}" for number in (0, 1, 2, 3, 4, 8)]
    assert "6 are shown" in page.texts("#pools h3")[0]


@pytest.mark.needs_sandbox
def test_a_program_is_shown_as_written_with_its_failure(page, tmp_path):
    (data := tmp_path / "data.jsonl").write_text(json.dumps(HUMANEVAL))
    program = "def root(x):\n    return '$x$' + x"
    rows = {"coder": methods.Given({0: [Answer(program)]})}
    dlmjax.evaluate("humaneval", rows, data=str(data), out=tmp_path / "run")
    page.open(tmp_path / "run" / "report.html", "#problem=0")
    failure, text = page.contents(".card .text")
    assert failure.startswith("TypeError") and text == program


def test_a_flip_shows_each_seeds_answer_with_the_gold_and_links(page, tmp_path):
    right, wrong = r"\boxed{1}", r"\boxed{2}"
    folders = {tmp_path / "a #1": (wrong, wrong, ""), tmp_path / "b": (wrong, right, right)}
    for folder, texts in folders.items():
        evaluated(folder, {"other": BySeed(("",) * 3), "a&b": BySeed(texts)}, seeds=(0, 1, 2))
    (tmp_path / "b" / "report.html").unlink()
    assert main(["report", *map(str, folders), f"--out={tmp_path / 'both.html'}"]) == 0
    page.open(tmp_path / "both.html")
    assert page.texts(".flips .gold") == ["1"]
    assert page.texts(".try") == [
        *("seed 0 2", "seed 1 2", "seed 2 no answer"),
        *("seed 0 2", "seed 1 1", "seed 2 1"),
    ]
    first = page.each(".flips td > a", "e.href")[0]
    page.click(".flips td:last-child .try:last-child a")
    assert page.texts("#seeds a") == ["seed 0: 2", "seed 1: 1", "seed 2: 1"]
    assert page.texts("#methods [aria-current=true], .card .correct") == ["a&b: 1", "1"]
    page.driver.get(first)
    page.wait()
    assert page.texts("#seeds a")[2] == "seed 2: no answer"


def test_text_from_models_and_users_stays_text(page, tmp_path):
    for name, ending in (("a", 1), ("b", 2)):
        text = rf"{HOSTILE} \boxed{{{ending}}}"
        answer = worded(text, prompt=HOSTILE, details={MARKUP: math.nan}, log_probs=[0])
        rows = {MARKUP: methods.Score(methods.Given({0: [answer]}), scorer)}
        report = evaluated(tmp_path / name, rows, [HOSTILE])
    foreign = "body img, body [style*=red], math [href], math :not(mrow,mstyle,mtext,mn,menclose)"
    for view in ("formulas", "probabilities", "replay", "raw"):
        page.open(report, f"#problem=0&view={view}&search=<img")
        assert page.texts("#question")[0].startswith(MARKUP) and not page.contents(foreign)
    assert page.contents("#question, .prompt") == [HOSTILE, HOSTILE]
    assert main(["report", str(tmp_path / "a"), str(tmp_path / "b")]) == 0
    page.open(next(tmp_path.glob("b/versus-a-*.html")))
    assert page.contents(".flips mtext") == ["</mtext><img\xa0src=x>"] and not page.contents(
        foreign
    )


def test_stitchings_evidence_prompt_and_best_trace_are_the_records(page, stitch_run, tmp_path):
    result = write_report(shutil.copytree(stitch_run[0], tmp_path / "run"))
    page.open(result.folder / "report.html", "#problem=1&seed=2&view=raw")
    [solved], scored = (
        [each for each in result.answers(stage) if each.key[:2] == (1, 2)]
        for stage in ("stitch", "score")
    )
    steps = [scored[sample].steps[step] for sample, step in sorted(solved.evidence)]
    assert page.contents(".step.evidence .text") == [step.cleaned for step in steps]
    assert page.contents(".step.evidence .score") == [f"{step.score:.2f}" for step in steps]
    assert page.contents(".prompt") == [solved.prompt]
    best = selectors.best_trace(selectors.scored_pool(scored))
    assert page.texts(".best b") == [f"Rollout {best[0].trace}"]
    assert page.run("return document.images[0].naturalWidth") > 0


def released(name, folder):
    return shutil.copytree(ROOT / "tests" / "formats" / name, folder)


@pytest.mark.parametrize("name", ["stitch-1", "compute-match-1"])
def test_every_row_of_a_released_run_shows_its_answers(name, page, tmp_path):
    result = write_report(released(name, tmp_path / "run"))
    page.open(result.folder / "report.html", "#problem=0")
    for row in result.run.summary.rows:
        page.run("go({method: arguments[0]})", row.name)
        page.wait()
        assert page.texts("#title")[0].startswith(row.name) and page.contents(".card .badge")
        assert not re.search("undefined|null|NaN", page.contents("#browser")[0])


def test_compute_matching_explains_its_budgets_and_leaves_no_flip_blank(page, tmp_path):
    first, second = (released("compute-match-1", tmp_path / name) for name in "ab")
    edit_records(
        second / "outcomes.json",
        lambda old: {
            "rows": [r | {"scores": [int(s < 0.5) for s in r["scores"]]} for r in old["rows"]]
        },
    )
    assert main(["report", str(first), str(second), f"--out={tmp_path / 'both.html'}"]) == 0
    page.open(tmp_path / "both.html")
    assert len(page.contents(".flips tbody tr")) == 3 * len(page.contents(".flips")) > 30
    assert all(page.contents(".try .badge")) and all(page.contents(".flips td"))
    page.click("#runs a")
    budgets = page.each("#budgets tbody tr", "[...e.cells].map(cell => cell.innerText)")
    assert len(budgets) == 5 and all(map(all, budgets))
    for _, _, arithmetic, k in budgets[:3]:
        budget, each, ratio = map(float, re.findall(r"\d+\.\d+", arithmetic))
        assert ratio == pytest.approx(budget / each, abs=0.01) and max(1, int(ratio)) == int(k)
