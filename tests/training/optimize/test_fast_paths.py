"""Each faster form of the feature network against the plain layers, in float64 where it can be."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from gdfm.data_contracts.spec.loading import load_spec
from gdfm.data_contracts.spec.model import Feature
from gdfm.training import Schedule
from gdfm.training.data.dataset import Dataset
from gdfm.training.data.stream import Stream
from gdfm.training.loop import _read_ahead
from gdfm.training.networks import features as feature_network
from gdfm.training.networks.features import FeatureNetwork
from gdfm.training.networks.inference import evaluate
from gdfm.training.networks.models import ActionModel
from gdfm.training.settings import Settings

CPU, ROWS = torch.device("cpu"), 2_000
SETTINGS = Settings(embedding_size=4, hidden_sizes=(32, 16), mixed_precision=False)
FIELDS = {
    "all folded": load_spec("criteo").features,
    "shared and large tables": load_spec("taobao").features,
    "none folded": [Feature("item", "item", "id", 5_000)],
    "odd sizes": [Feature(f"f{bins}", "", "id", bins) for bins in (1, 63, 65, 2)],
}
every_layout = pytest.mark.parametrize("features", FIELDS.values(), ids=FIELDS)


def network_and_bins(features, settings=SETTINGS):
    torch.manual_seed(0)
    network = FeatureNetwork(features, settings)
    for norm in (layer for layer in network if isinstance(layer, nn.BatchNorm1d)):
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            nn.init.uniform_(values, 0.5, 2)
    bins = torch.stack([torch.randint(f.bins, (ROWS,), dtype=torch.int16) for f in features], 1)
    bins[0] = torch.tensor([feature.bins - 1 for feature in features])
    return network, bins


def outputs_and_gradients(network, forward, bins):
    outputs = forward(network, bins)
    weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1))
    (outputs * weights).sum().backward()
    return [outputs, *(p.grad for p in network.parameters()), *network.buffers()]


@every_layout
def test_folding_gives_the_same_outputs_and_gradients(features):
    network, bins = network_and_bins(features)
    nn.init.zeros_(network[0].weight[:1])  # which must still learn
    assert network._folding.repays(ROWS) == (len(features) > 1)
    plain = outputs_and_gradients(copy.deepcopy(network).double(), nn.Sequential.forward, bins)
    folded = outputs_and_gradients(network.double(), FeatureNetwork.forward, bins)
    torch.testing.assert_close(folded, plain, check_dtype=False, rtol=1e-6, atol=1e-9)


@every_layout
def test_scoring_equals_the_plain_layers_and_follows_new_weights(features):
    network, bins = network_and_bins(features)
    for _ in range(2):
        with torch.no_grad():
            network[0].weight.neg_()
            plain = nn.Sequential.forward(copy.deepcopy(network).double().eval(), bins)
        scores = evaluate(network.eval(), bins.numpy(), CPU)
        np.testing.assert_allclose(scores, plain, atol=1e-5)
        assert np.array_equal(evaluate(network, bins[777:778].numpy(), CPU)[0], scores[777])


@pytest.mark.parametrize(
    "change",
    [
        lambda network: network.append(nn.Tanh()),
        lambda network: network.__setitem__(2, nn.GELU()),
        lambda network: network[1].register_forward_hook(lambda *all: -all[-1]),
    ],
    ids=["added", "replaced", "hooked"],
)
def test_a_network_that_a_method_has_changed_is_run_as_it_stands(change):
    network, bins = network_and_bins(FIELDS["odd sizes"])
    change(network)
    torch.testing.assert_close(network(bins), network[3:](network[:3](bins)))
    with torch.no_grad():
        plain = network.eval()[:](bins)
    np.testing.assert_allclose(evaluate(network, bins.numpy(), CPU), plain, atol=1e-5)


@pytest.mark.parametrize("has_bfloat16", [False, True])
def test_bfloat16_is_close_and_only_where_the_processor_has_it(has_bfloat16, monkeypatch):
    monkeypatch.setattr(feature_network, "has_bfloat16", lambda _: has_bfloat16)
    settings = Settings(embedding_size=4, hidden_sizes=(64, 64))
    network, bins = network_and_bins(FIELDS["all folded"], settings)
    plain = outputs_and_gradients(copy.deepcopy(network), nn.Sequential.forward, bins)
    mixed = outputs_and_gradients(network, FeatureNetwork.forward, bins)
    outputs, gradients = ((mixed[n] - plain[n]).norm() / plain[n].norm() for n in (0, 1))
    assert mixed[0].dtype == torch.float32
    assert (outputs > 1e-4) == has_bfloat16
    assert outputs < 0.01 and gradients < 0.15


def test_the_action_model_is_an_mlp_on_the_features_joined_with_y():
    features = FIELDS["odd sizes"]
    model = ActionModel(features, SETTINGS, torch.ones(2, 1, 3, 3)).eval()
    nn.init.normal_(model.mlp[2].weight)
    bins = network_and_bins(features)[1][:5]
    for y in range(3):
        joined = torch.cat([model.features(bins), torch.eye(3)[[y] * 5]], dim=1)
        torch.testing.assert_close(model(bins)[:, y].flatten(1), model.mlp(joined))


def test_reading_ahead_gives_the_same_windows(criteo_data):
    stream = Stream(Dataset(criteo_data), Schedule((0, 3600)), CPU)
    plain, ahead = (
        [(window.index, window.revealed.click_id.tolist()) for window in windows]
        for windows in (stream, _read_ahead(stream))
    )
    assert ahead == plain and len(plain) == 72
