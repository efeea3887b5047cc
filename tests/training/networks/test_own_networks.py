"""Whatever trains can be scored and exported."""

import pytest
import torch
from torch import nn

from gdfm.data_contracts import GdfmError
from gdfm.pipelines import Predictor, export
from gdfm.training import Method, Schedule, train

from helpers import SMALL_NETWORK, predictions
from own_logs import DAY, START, W, shop
from ported import check_vectors


class Mature(Method):
    def schedule(self):
        return Schedule(offsets_s=(W,))

    def loss(self, rows):
        return nn.functional.nll_loss(self.model(rows.features), rows.converted.long())


class Swapped(Mature):
    name = "swapped"

    def __init__(self, model, setup):
        super().__init__(model, setup)
        for place, layer in enumerate(model.features):
            if isinstance(layer, nn.ReLU):
                model.features[place] = nn.Tanh()


class Factorization(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(feature.bins, 3) for feature in features)
        self.out = nn.Sequential(nn.Dropout(0.1), nn.Linear(3, 2))

    def forward(self, bins):
        rows = torch.stack([table(bins[:, n].long()) for n, table in enumerate(self.tables)], dim=1)
        pairs = rows.sum(dim=1).square() - rows.square().sum(dim=1)
        return self.out(pairs.view(bins.shape[0], -1) / 4).log_softmax(dim=1)


class Own(Mature):
    name = "own"

    def __init__(self, model, setup):
        super().__init__(Factorization(setup.spec.features).to(setup.device).eval(), setup)


@pytest.mark.parametrize(
    ("method", "preset"), [(Swapped, "tuned"), (Swapped, "adaptive"), (Own, "adaptive")]
)
def test_it_scores_as_it_trained(method, preset, binary_shop_data, tmp_path):
    options = {"preset": preset, "settings": SMALL_NETWORK, "_until_s": START + 2 * DAY}
    train(binary_shop_data, tmp_path, method=method, **options)
    scores = Predictor(tmp_path).score(shop(seed=0)[0][-100:])["p"]
    assert scores.to_list() == pytest.approx(predictions(tmp_path)["p"][-100:], abs=1e-6)
    assert scores.n_unique() > 20
    check_vectors(export(tmp_path, tmp_path / "export"))

    saved = torch.load(tmp_path / "model.pt", weights_only=True)
    saved["graph"]["steps"][0] = ("x", "from_file.default", [str(tmp_path / "metrics.json")], {})
    torch.save(saved, tmp_path / "model.pt")
    with pytest.raises(GdfmError, match="not written by gdfm"):
        Predictor(tmp_path)


def test_one_that_branches_on_its_data_trains_and_says_that_it_cannot_be_served(
    binary_shop_data, tmp_path, caplog
):
    class Branching(Own):
        def __init__(self, model, setup):
            super().__init__(model, setup)
            self.model.register_forward_hook(lambda _, __, out: out if out.sum() < 0 else -out)

    train(binary_shop_data, tmp_path, method=Branching)
    assert "cannot be traced" in caplog.text
    with pytest.raises(GdfmError, match="cannot build"):
        Predictor(tmp_path)
