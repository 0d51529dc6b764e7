import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qfleet.core.settings import ReplaySettings
from qfleet.replay.index import ReplayIndex
from qfleet.replay.segment import SegmentId
from qfleet.replay.sum_tree import SumTree
from qfleet.replay.transitions import transition_dtype


def make_index(capacity, max_bytes=10**9, **settings):
    return ReplayIndex(ReplaySettings(capacity=capacity, **settings), 1, max_bytes)


def add(index, count, size=1):
    transitions = np.zeros(count, transition_dtype(1))
    transitions["sequence"] = np.arange(index.added, index.added + count)
    return index.add(SegmentId(0, index.added), size, transitions)


def test_the_root_is_exact_after_ten_million_updates():
    rng, tree, slots = np.random.default_rng(0), SumTree(1000), np.arange(1000)
    for _ in range(10):
        tree.set(rng.integers(1000, size=10**6), 10.0 ** rng.uniform(-6, 6, 10**6))
    tree.set(slots[::2], np.zeros(500))
    tree.set(slots[900:], np.zeros(100))

    assert tree.total == pytest.approx(math.fsum(tree.get(slots)), rel=1e-14)
    masses = np.append(rng.random(10**5), [0, 1, 1 + 1e-9]) * tree.total
    assert tree.get(tree.find(masses)).min() > 0


@pytest.mark.parametrize("capacity", [1, 3, 1000])
@pytest.mark.parametrize("alpha", [0, 0.6])
def test_frequencies_follow_the_errors_to_the_power_alpha(capacity, alpha):
    rng, index = np.random.default_rng(0), make_index(capacity, priority_exponent=alpha)
    add(index, capacity)
    errors = rng.uniform(0.5, 20, capacity)
    index.update_priorities(np.arange(capacity), errors)
    drawn = np.concatenate([index.draw(5000, rng).numbers for _ in range(200)])
    expected = errors**alpha / (errors**alpha).sum()
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), expected, rtol=0.1)


def test_importance_weights_undo_the_priorities():
    index = make_index(2, priority_exponent=1, importance_exponent=0.5)
    add(index, 2)
    index.update_priorities(np.arange(2), np.array([100.0, 400.0]))
    draw = index.draw(50, np.random.default_rng(0))
    np.testing.assert_allclose(draw.importance_weights, np.where(draw.numbers, 0.5, 1), rtol=1e-4)


def test_a_late_update_misses_a_reused_slot():
    index = make_index(4)
    add(index, 4)
    late = index.draw(4, np.random.default_rng(0))
    add(index, 4)
    index.update_priorities(late.numbers, np.array([1e6, 0, 0, 0]))
    np.testing.assert_array_equal(index.get_state()["priorities"], 1)


def test_new_transitions_start_at_the_top_priority():
    index = make_index(10, priority_exponent=1)
    add(index, 2)
    index.update_priorities(np.arange(2), np.array([0.5, 7.0]))
    add(index, 1)
    np.testing.assert_allclose(index.get_state()["priorities"], [0.5, 7, 7], atol=0.01)


@given(st.lists(st.tuples(st.integers(1, 10), st.integers(1, 50)), min_size=1, max_size=40))
def test_the_window_is_the_newest_segments_that_fit_in_steps_and_bytes(segments):
    index, evicted = make_index(30, max_bytes=100), 0
    for count, size in segments:
        evicted += len(add(index, count, size))
    totals = np.cumsum(segments[::-1], axis=0)
    fitting = totals[(totals <= [30, 100]).all(axis=1)]

    assert [len(index), index.encoded_bytes] == fitting[-1].tolist()
    assert evicted == len(segments) - len(fitting)
    draw = index.draw(100, np.random.default_rng(0))
    assert set(draw.numbers) == set(range(index.added - len(index), index.added))
    np.testing.assert_array_equal(draw.transitions["sequence"], draw.numbers)
