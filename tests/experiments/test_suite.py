import pytest

from qfleet.core.config import read_toml
from qfleet.core.status import Status
from qfleet.experiments.suite import standings
from tests.helpers import ROOT, small_settings

SUITES = ROOT / "benchmarks" / "atari100k"
# Human-normalised, these are 0, 0.5, 1 and 4.
SCORES = {"pong": -20.7, "freeway": 14.8, "breakout": 30.5, "boxing": 48.1}


def finished(scores, changes=None, steps=100_030):
    common = {"protocol": "classic", "replay.segment-steps": 64} | (changes or {})
    return [
        (
            small_settings(common | {"env": env}),
            Status(steps=steps, eval_steps=steps, eval_score=score, seconds=90),
        )
        for env, score in scores.items()
    ]


def test_each_variant_gets_the_iqm_of_its_last_evaluations():
    runs = finished(SCORES) + finished(SCORES | {"pong": 14.6}, {"life-is-terminal": True})
    [(title, (first, second, *published))] = standings(runs)
    assert "4 games, classic" in title and len(published) == 4
    assert first == ("life-is-terminal = false", pytest.approx(0.75), pytest.approx(0.75), 1.5)
    assert second.iqm == pytest.approx(1) and "told of lost lives" in second.name


@pytest.mark.parametrize(
    ("suite", "size", "agent", "iqm"),
    [("all", 26, "Data-efficient Rainbow", 0.14), ("development", 8, "SPR", 0.41)],
)
def test_a_published_agent_is_scored_on_the_suites_own_games(suite, size, agent, iqm):
    games = read_toml(SUITES / f"{suite}.toml")["env"]
    [(_, table)] = standings(finished(dict.fromkeys(games, 0)))
    assert len(games) == size
    assert {it.name: it.iqm for it in table}[f"{agent}, published"] == pytest.approx(iqm, abs=0.005)


@pytest.mark.parametrize(
    "runs",
    [
        finished(SCORES, steps=200_000),
        finished(SCORES, {"protocol": "sticky"}),
        finished(SCORES | {"venture": 0}),
    ],
)
def test_published_agents_stand_only_beside_runs_like_theirs(runs):
    [(_, table)] = standings(runs)
    assert len(table) == 1


def test_there_is_no_figure_for_a_few_games_or_without_every_last_evaluation():
    runs = finished(SCORES)
    assert not list(standings(runs[:3]))
    runs[0][1].eval_steps = 50_000
    assert not list(standings(runs))
