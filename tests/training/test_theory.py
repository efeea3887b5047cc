import json
from math import log

import numpy as np
import pytest

from gdfm.data_contracts import GdfmError
from gdfm.training.theory import action_weights, entropy_simulation, recover, recoverability

from helpers import SMALL_NETWORK, rows


def test_recovery_on_paper():
    # With p(y) = (0.8, 0.2): p(a = 1) = 0.8 · 0.1 + 0.2 · 0.9. The singular values are 1 and 0.8.
    found = recover([[0.9, 0.1], [0.1, 0.9]], [0.74, 0.26])
    assert (found.rank, found.condition) == (2, pytest.approx(1.25))
    assert found.p_y == pytest.approx([0.8, 0.2])


@pytest.mark.parametrize(
    ("matrix", "rank"), [([[0.7, 0.7], [0.3, 0.3]], 1), ([[1, 0.5, 0], [0, 0.5, 1]], 2)]
)
def test_no_recovery_without_full_rank(matrix, rank):
    found = recover(matrix, [0.7, 0.3])
    assert (found.rank, found.condition) == (rank, np.inf)
    assert np.isnan(found.p_y).all()


def test_a_transposed_matrix_is_refused():
    with pytest.raises(GdfmError, match="rows are a"):
        recover([[0.9, 0.1], [0.4, 0.6]], [0.5, 0.5])


def test_entropy_equals_a_count_from_the_views(criteo_data):
    [(expected,)] = rows(
        criteo_data,
        """with cells as (
               select conversion, count(*) as n from snapshots join clicks using (click_id)
               where delta_s = 3600 and split = 'pretrain' group by conversion, label)
           select -sum(n * ln(n / of_a)) / sum(n)
           from (select n, sum(n) over (partition by conversion) as of_a from cells)""",
    )
    terms = {term["delta_s"]: term for term in action_weights(criteo_data)}
    assert terms[3600]["entropy"] == pytest.approx(expected)
    assert terms[30 * 86400]["entropy"] == pytest.approx(0, abs=1e-12)


def test_the_label_is_recovered_at_w_and_not_at_the_click(criteo_data, gdfm):
    first, *_, last = recoverability(criteo_data, settings=SMALL_NETWORK)
    assert (first["rank"], first["recovered_rate"], first["mean_recovered_p"]) == (1, None, None)
    assert (last["rank"], last["condition"], last["full_rank_share"]) == (2, 1, 1)
    [(rate,)] = rows(criteo_data, "select avg(label) from clicks")
    assert last["recovered_rate"] == pytest.approx(rate)
    assert last["mean_recovered_p"] == pytest.approx(rate, abs=0.03)

    out = gdfm("theory", "recovery", criteo_data, "--set", "hidden_sizes=4", "-q")[1]
    assert "cannot be recovered from conversion at 0 s" in out
    assert len(json.loads(gdfm("theory", "weights", criteo_data, "--format", "json")[1])) == 7


@pytest.mark.parametrize(("n", "m"), [(2, 2), (3, 5), (40, 2)])
def test_distance_shrinks_and_does_so_more_at_high_entropy(n, m):
    entropy, distance = entropy_simulation(n, m, samples=3_000)
    assert len(entropy) == 3_000
    assert entropy.min() >= 0 and entropy.max() <= log(n)
    assert distance.min() >= 0 and distance.max() <= 0.05  # no channel adds distance
    if n < 10:
        assert np.corrcoef(entropy, distance)[0, 1] < -0.1


def test_the_figure_is_written(tmp_path, gdfm):
    out = tmp_path / "figure.png"
    assert gdfm("theory", "entropy", "--n", 2, 3, "--samples", 50, "--out", out)[0] == 0
    assert out.read_bytes().startswith(b"\x89PNG")
    assert "start at 2" in gdfm("theory", "entropy", "--n", 1, "--out", out)[2]
