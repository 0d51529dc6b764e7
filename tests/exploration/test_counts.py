import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qfleet.core.errors import Damaged
from qfleet.exploration.counts.cts import CTS, to_symbols
from qfleet.exploration.counts.pseudo_counts import pseudo_count


def symbols(count, seed=0):
    """Frames in which, as in a game, most positions stay as they were."""
    rng = np.random.default_rng(seed)
    frames = np.repeat(rng.integers(2, size=(1, 42, 42)), count, axis=0)
    changed = rng.random(frames.shape) < 0.1
    frames[changed] = rng.integers(8, size=changed.sum())
    return frames.astype(np.uint8)


def naive_log_probs(frames):
    """The model as it is defined, with a dictionary of nodes."""
    counts, odds = {}, {}

    def visit(frame, switch_rate=None):
        padded, log_prob = np.pad(frame, 1).tolist(), 0.0
        for i, j in np.ndindex(42, 42):
            above, here = padded[i], padded[i + 1]
            context, symbol = (here[j], above[j + 1], above[j], above[j + 2]), here[j + 1]
            blended = None
            for depth in range(4, -1, -1):
                node = (i, j, context[:depth])
                n, r = counts.setdefault(node, [0] * 8), odds.get(node, 1.0)
                own = (n[symbol] + 1 / 8) / (sum(n) + 1)
                if switch_rate and blended:
                    a, deeper = switch_rate, r * blended
                    odds[node] = ((1 - a) * deeper + a * own) / ((1 - a) * own + a * deeper)
                blended = (own + r * blended) / (1 + r) if blended else own
                n[symbol] += bool(switch_rate)
            log_prob += math.log(blended)
        return log_prob

    return np.array([(visit(f, 1 / (t + 2)), visit(f)) for t, f in enumerate(frames)]).T


@pytest.fixture(scope="module")
def reference():
    return (frames := symbols(12)), naive_log_probs(frames)


@settings(max_examples=15)
@given(cuts=st.lists(st.integers(0, 12), max_size=4))
def test_matches_the_definition_in_any_batch_split(reference, cuts):
    (frames, expected), model = reference, CTS()
    found = np.hstack([model.update(part) for part in np.split(frames, sorted(cuts))])
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8)


def test_a_repeated_frame_follows_the_closed_form():
    log_prob, log_recoding_prob = CTS().update(symbols(1).repeat(20, axis=0))
    k = np.arange(21)
    expected = 1764 * np.log((k + 1 / 8) / (k + 1))
    np.testing.assert_allclose([log_prob, log_recoding_prob], [expected[:-1], expected[1:]])


def test_saved_state_carries_on_exactly():
    frames, model, restored = symbols(20), CTS(), CTS()
    model.update(frames[:10])
    restored.update(symbols(15, seed=1))
    restored.set_state(model.get_state())
    np.testing.assert_array_equal(restored.update(frames[10:]), model.update(frames[10:]))


@pytest.mark.parametrize("threads", [2, 5, 64])
def test_threads_change_no_result_and_no_state(threads):
    frames, alone, split = symbols(20), CTS(), CTS(threads)
    np.testing.assert_array_equal(split.update(frames[:10]), alone.update(frames[:10]))
    np.testing.assert_equal(split.get_state(), alone.get_state())
    (restored := CTS(3)).set_state(split.get_state())
    np.testing.assert_array_equal(restored.update(frames[10:]), alone.update(frames[10:]))


def test_a_state_with_repeated_nodes_is_refused():
    (model := CTS()).update(np.zeros((1, 42, 42), np.uint8))
    state = model.get_state()
    with pytest.raises(Damaged):
        CTS().set_state(state | {"node_ids": np.zeros_like(state["node_ids"])})


def test_counts_keep_rising_past_32_bits():
    frame, model = symbols(1), CTS()
    model.update(frame)
    state = model.get_state()
    state["nodes"][:, :9] *= 2**33
    model.set_state(state)
    model.update(frame)
    assert model.get_state()["nodes"][:, :8].max() == 2**33 + 1


@pytest.mark.parametrize("frames", [np.zeros((1, 84, 84)), np.full((1, 42, 42), 8)])
def test_refuses_frames_that_are_not_symbols(frames):
    with pytest.raises(ValueError, match="42 x 42"):
        CTS().update(frames)


def test_symbols_are_the_top_bits_of_block_means():
    frames = np.random.default_rng(0).integers(256, size=(3, 84, 84), dtype=np.uint8)
    expected = frames.reshape(3, 42, 2, 42, 2).mean(axis=(2, 4)) // 32
    np.testing.assert_array_equal(to_symbols(frames), expected)


def test_pseudo_counts_at_their_limits():
    before = np.array([math.log(0.3), -3668.0, -5.0, -5.0])
    after = np.array([math.log(0.31), -1014.0, -5.0, -6.0])
    counts = pseudo_count(before, after)
    np.testing.assert_allclose(counts, [20.7, 0, np.inf, np.inf])
