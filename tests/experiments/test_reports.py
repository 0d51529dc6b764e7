"""The report's statistics, grouping and page."""

import csv
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from qfleet.cli.main import main
from qfleet.core.history import record_settings
from qfleet.core.run_folder import RunFolder
from qfleet.core.settings import changed
from qfleet.core.status import Status, write_status
from qfleet.envs.names import atari_games
from qfleet.experiments.published import human_normalised, published_curves
from qfleet.experiments.reports import statistics
from tests.helpers import small_settings

HEADER = "step,seconds,actor,score,length,novelty_weight"
X = [[0.9, 0.1, 2.4, 0.55], [1.1, 0.3, 0.8, 0.6], [0.7, 0.2, 1.9, 0.2], [1, 0, 3.1, 0.75]]
X += [[0.4, 0.3, 1.2, 0.5]]
Y = [[0.5, 0.1, 1, 0.65], [0.8, 0, 1.4, 0.3], [0.9, 0.25, 0.6, 0.1], [0.3, 0.15, 2.2, 0.45]]


def make_run(name, score, steps=1000, **changes):
    """It scores -20 in its first half and `score` in its second. Its explorers score 999."""
    (folder := RunFolder(Path("runs", name))).path.mkdir(parents=True)
    folder.write_settings(small_settings({"env": "pong"} | changes))
    write_status(folder, Status(state="finished", steps=steps))
    rows = [HEADER]
    for step in range(5, steps + 1, 5):
        rows += [f"{step},{step},0,{score if step > 500 else -20},5,0", f"{step},{step},0,999,5,1"]
    folder.episodes.write_text("\n".join(rows) + "\n")
    return folder


def report():
    assert main(["report", "runs"]) == 0
    return Path("report.html").read_text()


def table(name):
    with Path("report-files", f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("statistic", "tables", "rliables"),
    [
        (statistics.interquartile_mean, [X], (0.65, 0.525, 0.78)),
        (statistics.mean, [X], (0.85, 0.655, 1.045)),
        (statistics.probability_of_improvement, [X, Y], (0.69375, 0.5, 0.8625)),
    ],
)
def test_estimates_match_those_of_rliable(statistic, tables, rliables):
    """The numbers are from `get_interval_estimates` of rliable 1.2.0, on the same tables."""
    value, *interval = statistics.estimate(statistic, *map(np.array, tables))
    assert value == pytest.approx(rliables[0])
    assert interval == pytest.approx(rliables[1:], abs=0.013)


@pytest.mark.parametrize(
    ("game", "random", "human"),
    [
        ("alien", 227.8, 7127.7),
        ("breakout", 1.7, 30.5),
        ("pong", -20.7, 14.6),
        ("zaxxon", 32.5, 9173.3),
    ],
)
def test_published_scores_are_those_of_wang_et_al_2016(game, random, human):
    assert [human_normalised(game, it) for it in (random, human)] == [0, 1]
    assert sum(human_normalised(it, 0) is not None for it in atari_games()) == 57


def test_published_curves_run_over_steps_and_only_under_their_protocol():
    curves = published_curves("pong", "sticky", 100_000)
    assert curves["Rainbow, published"].x.tolist() == [250_000]
    assert curves["Rainbow, published"].mean == pytest.approx([-20.4], abs=0.1)
    assert sum(bool(published_curves(game, "sticky", 1)) for game in atari_games()) >= 60
    assert not published_curves("pong", "classic", 100_000)


def test_runs_are_grouped_by_what_differs_and_protocols_stay_apart(qfleet):
    for seed in range(3):
        make_run(f"on{seed}", 10 + seed, seed=seed)
        make_run(f"off{seed}", seed, steps=1000 + 200 * seed, seed=seed, **{"bonus.beta": 0})
    make_run("classic", 21, protocol="classic")
    page = report()

    off, on = table("sticky-games")
    assert (off["variant"], on["variant"]) == ("bonus.beta = 0.0", "bonus.beta = 0.05")
    assert [float(on[key]) for key in ("seeds", "steps", "mean", "low", "high")] == [
        *(3, 1000),
        *(11, 10, 12),
    ]
    assert float(table("sticky-aggregates")[1]["iqm"]) == pytest.approx((11 + 20.7) / (14.6 + 20.7))
    [improvement] = table("sticky-improvements")
    assert (improvement["variant"], float(improvement["probability"])) == (on["variant"], 1)
    last_point = table("sticky-curves")[-1]
    assert [float(last_point[key]) for key in ("lowest", "mean", "highest")] == [10, 11, 12]

    [classic] = table("classic-games")
    assert (float(classic["mean"]), classic["low"]) == (21, "")
    sticky_part, classic_part = page.split("(classic)")
    assert "too few seeds" in classic_part and "too few seeds" not in sticky_part
    assert "Rainbow, published" in sticky_part and "Rainbow, published" not in classic_part


def evaluated(folder, scores_by_step):
    rows = [
        f"{step},{step},{n},{score + n},5,0"
        for step, score in scores_by_step.items()
        for n in (-1, 1)
    ]
    folder.evaluations.write_text("\n".join(["step,seconds,episode,score,length,truncated", *rows]))


def test_evaluations_are_the_measure_and_a_run_without_any_says_so(qfleet):
    evaluated(make_run("careful", 9, **{"epsilon.end": 0.01}), {500: 0, 1000: 2})
    evaluated(make_run("bold", 1, steps=1200, **{"epsilon.end": 0.3}), {800: 10, 1200: 20})
    make_run("older", 5, **{"epsilon.end": 0.5})
    assert "hold down: runs/older." in report()
    assert {row["run"]: (float(row["score"]), row["measure"]) for row in table("sticky-runs")} == {
        "runs/careful": (2, "evaluation"),
        "runs/bold": (15, "evaluation"),
        "runs/older": (5, "training"),
    }
    assert {row["measure"] for row in table("sticky-curves")} == {"evaluation", "training"}


def test_any_tasks_have_an_aggregate_and_profiles_under_their_variants_names(qfleet):
    for env, scale in ("CartPole-v1", 100), ("Acrobot-v1", 1):
        for name, score in ("good", 80), ("poor", 30):
            folder = make_run(
                f"{env}{name}", 0, env=env, variant=name, gamma=score / 100, games=scale
            )
            evaluated(folder, {5: -20 * scale, 1000: score * scale})
    report()
    found = {row["variant"]: float(row["iqm"]) for row in table("other-aggregates")}
    assert found == {"good": 1, "poor": 0.5}
    assert [(row["score"], row["share_at_least"]) for row in table("other-profiles")] == [
        ("1.0", "1.0"),
        ("0.5", "1.0"),
    ]


def test_fewer_games_for_score_do_not_lower_a_rising_score(qfleet):
    for name, games_in_a_round in ("few", 2), ("many", 16):
        rows = [f"{250 * n},{n},0,{n},5,0\n" for n in range(1, 5) for _ in range(games_in_a_round)]
        make_run(name, 0, seed=games_in_a_round).episodes.write_text(f"{HEADER}\n" + "".join(rows))
    report()
    assert [float(row["score"]) for row in table("sticky-runs")] == [4, 4]


def test_a_stray_run_does_not_shrink_the_aggregate(qfleet):
    for env in "pong", "freeway":
        make_run(env, 5, env=env)
    make_run("stray", 5, env="boxing", gamma=0.9).status.unlink()
    assert "leaves out gamma = 0.9; boxing" in report()
    assert [row["games"] for row in table("sticky-aggregates")] == ["freeway pong"]


def test_runs_that_would_mislead_are_left_out_and_named(qfleet):
    for seed in range(3):
        make_run(f"good{seed}", 5, seed=seed)
    make_run("short", 5, steps=100, seed=3)
    make_run("twin", 21, steps=900, seed=0)
    make_run("damaged", 5, seed=4).episodes.write_text("step\nnonsense\n")
    page = report()
    assert [row["run"] for row in table("sticky-runs")] == [f"runs/good{n}" for n in range(3)]
    for name in "short", "twin", "damaged":
        assert f"runs/{name} is left out" in page


def test_names_stay_text_and_the_page_needs_nothing_else(qfleet, monkeypatch):
    name, module = '=1+1<script>alert("é")<', "--><script>$\\x{$:make"
    make_run(name, 1)
    make_run("other", 1, **{"network.module": module})
    monkeypatch.chdir("runs")
    assert main(["report", "."]) == 0

    tags, links, words = set(), [], []
    parser = HTMLParser()
    parser.handle_data = words.append
    parser.handle_starttag = lambda tag, attributes: (
        tags.add(tag),
        links.extend(value for key, value in attributes if key.endswith(("href", "src"))),
    )
    parser.feed(Path("report.html").read_text())
    assert name in words and f"network.module = {module}" in words
    assert "svg" in tags and "script" not in tags
    assert links and all(link.startswith(("data:", "#")) for link in links)
    assert f"'{name}" in [row["run"] for row in table("sticky-runs")]
    assert ElementTree.parse("report-files/sticky-pong-by-time.svg").getroot().tag.endswith("svg")


def test_no_step_is_credited_to_a_setting_that_came_after_it(qfleet):
    make_run("plain", 5, **{"learner.learning-rate": 0.01})
    folder = make_run("changed", 7)
    record_settings(folder, changed(folder.read_settings(), {"learner.learning-rate": 0.01}), 600)
    edited = make_run("edited, never resumed", 9, seed=1)
    record_settings(edited, edited.read_settings(), 1000)
    edited.config.write_text(edited.config.read_text().replace("0.0004", "0.01"))
    report()
    assert {row["score"]: row["variant"] for row in table("sticky-runs")} == {
        "5.0": "learner.learning-rate = 0.01",
        "7.0": "learner.learning-rate = 0.0004, then learner.learning-rate = 0.01 from step 600",
        "9.0": "learner.learning-rate = 0.0004",
    }


def test_a_table_of_episodes_that_was_sorted_gives_the_same_report(qfleet):
    path = make_run("a", 5).episodes
    before, (header, *rows) = report() and table("sticky-curves"), path.read_text().splitlines()
    path.write_text("\r\n".join([header, *sorted(rows, reverse=True)]), "utf-8-sig", newline="")
    assert (report() and table("sticky-curves")) == before
