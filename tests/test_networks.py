import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from jointgaze_engines import spec
from jointgaze_engines.backends.reference import Reference, drawn_scene
from jointgaze_engines.errors import EngineError
from jointgaze_engines.groups import choose_groups
from jointgaze_engines.networks import store
from jointgaze_engines.networks.attention import Attention
from jointgaze_engines.networks.decoder import View
from jointgaze_engines.networks.detector import Detector
from jointgaze_engines.networks.person import Person
from jointgaze_engines.networks.scene import Scene


@pytest.fixture(scope="module")
def model():
    return store.load(Attention, spec.SHIPPED_WEIGHTS, spec.FAST)


@pytest.fixture(scope="module")
def view():
    inputs, _ = Reference(spec.Setup()).examples[0]["gaze"]
    return View(*map(torch.from_numpy, inputs))


@pytest.mark.parametrize("target", [(0.3, 0.7), (0.7, 0.65), (0.5, 0.25)])
def test_pjat_alone_finds_where_gazes_cross(model, view, target):
    centres = torch.tensor([[[0.1, 0.4], [0.3, 0.4], [0.5, 0.45], [0.7, 0.4], [0.9, 0.4]]])
    traits = torch.zeros_like(view.traits)
    rays = (torch.tensor(target) - centres) * view.stretch
    traits[..., spec.GAZE] = 0.93 * torch.nn.functional.normalize(rays, dim=-1)
    traits[..., [spec.STATE.start, spec.ACTION.start]] = 1
    heads = torch.cat(
        [centres - torch.tensor([0.02, 0.04]), centres + torch.tensor([0.02, 0.04])], -1
    )
    joint = model.encoder(view._replace(heads=heads, traits=traits)).joint
    peak = model.peak(model.heatmap.joint_logits(joint).sigmoid())
    assert (peak[0] - torch.tensor(target)).norm() < 0.13


@pytest.mark.parametrize("point", [(0.5, 0.5), (0.313, 0.742), (0.777, 0.209)])
def test_peaks_fall_between_cells(model, point):
    squared = (model.heatmap.cells - torch.tensor(point)).square().sum(-1)
    peak = model.peak((-squared / (2 * 0.05**2)).exp())
    assert peak[0].tolist() == pytest.approx(point, abs=0.1 / spec.HEATMAP_SIDE)


def test_nobody_is_in_two_groups():
    confidence = np.array([0.6, 0.9, 0.5, 0.1])
    membership = np.array(
        [[1, 1, 1, 1, 0, 0, 0], [1, 1, 0, 0, 0, 0, 0], [0, 0, 0, 1, 1, 0, 0], [0, 0, 0, 0, 0, 1, 1]]
    )
    assert choose_groups(confidence, membership, 0.2) == [(1, [0, 1]), (0, [2, 3])]


def test_the_weights_fit_the_wheels_budget():
    assert 0 < sum(p.stat().st_size for p in spec.SHIPPED_WEIGHTS.glob("*.safetensors")) <= 60e6


def test_weights_that_do_not_match_are_refused(tmp_path):
    tensors = load_file(spec.weights_file(spec.SHIPPED_WEIGHTS, "attention", spec.FAST))
    save_file(tensors, tmp_path / "fast-attention.safetensors", {"format": "99"})
    with pytest.raises(EngineError, match="format 99"):
        store.load(Attention, tmp_path, spec.FAST)
    del tensors["heatmap.fusion"]
    save_file(tensors, tmp_path / "fast-attention.safetensors", {"format": store.FORMAT})
    with pytest.raises(EngineError, match=r"heatmap\.fusion"):
        store.load(Attention, tmp_path, spec.FAST)


def test_merged_adapters_change_nothing():
    scene = store.restore(Scene(spec.FAST), spec.SHIPPED_WEIGHTS).eval()
    picture = torch.from_numpy(drawn_scene(224, 224, 2)[0])[None]
    assert all(adapter.up.any() for adapter in scene.backbone.adapters)
    with torch.no_grad():
        adapted = scene(picture)
        scene.backbone.merge()
        torch.testing.assert_close(scene(picture), adapted, atol=2e-3, rtol=0)


@pytest.mark.parametrize("kind", [Detector, Person, Scene, Attention])
def test_the_accurate_weights_fit_their_networks(kind):
    stored = load_file(
        spec.weights_file(spec.SHIPPED_WEIGHTS, kind.__name__.lower(), spec.ACCURATE)
    )
    own = store.own_state(kind(spec.ACCURATE))
    assert {key: x.shape for key, x in stored.items()} == {key: x.shape for key, x in own.items()}
