"""Gaze-LLE checkpoints, on random weights with the published names and shapes."""

import io
from pathlib import Path

import pytest
import torch
from torch import Tensor

import jointgaze
from jointgaze_engines.errors import EngineError
from jointgaze_engines.networks import dino, gazelle, store

HEADS = torch.tensor([[[0.1, 0.1, 0.2, 0.3], [0.6, 0.2, 0.8, 0.4], [0.5, 0.7, 0.51, 0.71]]])


def published(vit_width: int = 768, inout: bool = True) -> dict[str, Tensor]:
    shapes: dict[str, tuple[int, ...]] = {
        "pos_embed": (256, 32, 32),
        "head_token.weight": (1, 256),
        "heatmap_head.1.weight": (1, 256, 1, 1),
    }
    layers: dict[str, tuple[int, ...]] = {
        "linear": (256, vit_width, 1, 1),
        "heatmap_head.0": (256, 256, 2, 2),
    }
    for block in (f"transformer.{number}" for number in range(3)):
        shapes[f"{block}.attn.qkv.weight"] = (768, 256)
        layers |= {f"{block}.norm1": (256,), f"{block}.attn.proj": (256, 256)}
        layers |= {f"{block}.norm2": (256,), f"{block}.mlp.fc1": (1024, 256)}
        layers[f"{block}.mlp.fc2"] = (256, 1024)
    if inout:
        shapes["inout_token.weight"] = (1, 256)
        layers |= {"inout_head.0": (128, 256), "inout_head.3": (1, 128)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = torch.Generator().manual_seed(0)
    return {key: torch.randn(shape, generator=random) / 10 for key, shape in shapes.items()}


def saved(folder: Path, state: object) -> Path:
    torch.save(state, folder / "gaze.pt")
    return folder / "gaze.pt"


def features(pictures: int = 1) -> Tensor:
    return torch.randn(pictures, 256, 32, 32, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("inout", [False, True])
@pytest.mark.parametrize("vit_width", [768, 1024])
def test_every_published_variant_loads(tmp_path: Path, vit_width: int, inout: bool) -> None:
    state = published(vit_width, inout)
    decoder = gazelle.load_decoder(saved(tmp_path, state))
    assert all(value.equal(state[key]) for key, value in decoder.state_dict().items())
    heat, inside = decoder(features(), HEADS[:, :1])
    assert heat.shape == (1, 1, 1024) and heat.isfinite().all()
    assert inside.shape == (1, 1) if inout else inside is None


def test_the_scene_loads(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def blank(dino: gazelle.Dino) -> dict[str, Tensor]:
        return {key: torch.zeros(value.shape) for key, value in dino.vit.state_dict().items()}

    monkeypatch.setattr(store, "_download", blank)
    state = published()
    scene = gazelle.load_scene(saved(tmp_path, state))
    assert not any(weight.is_meta or weight.requires_grad for weight in scene.parameters())
    scene.dino.vit.blocks = scene.dino.vit.blocks[:1]  # for speed
    expected = state["pos_embed"] + state["linear.bias"][:, None, None]
    picture = torch.zeros(1, 448, 448, 3, dtype=torch.uint8)
    torch.testing.assert_close(scene(picture), expected[None])


@pytest.mark.parametrize(
    "key", ["linear.weight", "pos_embed", "transformer.2.mlp.fc1.bias", "inout_token.weight"]
)
def test_a_missing_key_is_named(tmp_path: Path, key: str) -> None:
    state = published()
    del state[key]
    with pytest.raises(EngineError, match=f"missing {key}$"):
        gazelle.load_decoder(saved(tmp_path, state))


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (published() | {"backbone.scale": torch.ones(1)}, "extra backbone.scale$"),
        (published(vit_width=384), r"linear.weight is \(256, 384, 1, 1\)"),
        ({"weight": torch.ones(1)}, r"missing head_token.weight, .* and \d+ more"),
        ({"model": {}, "epoch": 3}, "not a dictionary of tensors"),
        ([1, 2], "not a dictionary of tensors"),
        (torch.nn.Linear(1, 1), "cannot read it as plain tensors"),
    ],
)
def test_other_checkpoints_are_refused(tmp_path: Path, state: object, cause: str) -> None:
    with pytest.raises(EngineError, match=cause):
        gazelle.load_scene(saved(tmp_path, state))


def test_junk_and_absent_files_are_refused(tmp_path: Path) -> None:
    path = saved(tmp_path, published())
    for junk in (b"", b"<html>Not found</html>", path.read_bytes()[:5000]):
        path.write_bytes(junk)
        with pytest.raises(EngineError, match=r"gaze\.pt is not a Gaze-LLE checkpoint"):
            gazelle.load_decoder(path)
    with pytest.raises(EngineError, match=r"absent\.pt: No such file"):
        gazelle.load_decoder(tmp_path / "absent.pt")


@pytest.mark.parametrize(
    ("cells", "rows", "columns"),
    [
        ((3.4, 6.6, 7.6, 9.4), (7, 9), (3, 8)),
        ((2.5, 3.5, 4.5, 5.5), (4, 6), (2, 4)),  # halves round to even
        ((5.1, 8.6, 5.4, 9.1), (8, 9), (5, 6)),  # rounding leaves nothing
        ((5.1, 8.0, 5.4, 10.0), (8, 10), (5, 6)),
        ((-2.0, 30.0, 2.0, 40.0), (30, 32), (0, 2)),
        ((0.0, 0.0, 0.0, 0.0), (0, 1), (0, 1)),
        ((32.0, 32.0, 32.0, 32.0), (31, 32), (31, 32)),
    ],
)
def test_the_prompt(cells: tuple, rows: tuple[int, int], columns: tuple[int, int]) -> None:
    expected = torch.zeros(32, 32)
    expected[slice(*rows), slice(*columns)] = 1
    assert gazelle.head_prompt(torch.tensor([[cells]]) / 32).equal(expected.view(1, 1, -1))


def test_people_are_independent(tmp_path: Path) -> None:
    decoder = gazelle.load_decoder(saved(tmp_path, published()))
    scenes, heads = features(2), torch.cat([HEADS[:, :2], HEADS[:, 1:]])
    together = decoder(scenes, heads)
    assert not together[0][1, 0].allclose(together[0][1, 1], atol=0.01)
    for both, alone in zip(together, decoder(scenes[1:], heads[1:, :1]), strict=True):
        torch.testing.assert_close(both[1:, :1], alone, atol=1e-3, rtol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_tracing_freezes_no_count(tmp_path: Path) -> None:
    onnxruntime = pytest.importorskip("onnxruntime")
    decoder, model = gazelle.load_decoder(saved(tmp_path, published())), io.BytesIO()
    torch.onnx.export(
        decoder,
        (features(), HEADS[:, :1]),
        model,  # type: ignore[arg-type]
        input_names=["features", "heads"],
        dynamic_axes={"features": {0: "pictures"}, "heads": {0: "pictures", 1: "people"}},
        opset_version=20,
        dynamo=False,
    )
    scenes, heads = features(2), torch.cat([HEADS[:, :2], HEADS[:, 1:]])
    session = onnxruntime.InferenceSession(model.getvalue())
    found = session.run(None, {"features": scenes.numpy(), "heads": heads.numpy()})
    for array, expected in zip(found, decoder(scenes, heads), strict=True):
        torch.testing.assert_close(torch.from_numpy(array), expected, atol=0.01, rtol=1e-3)


def test_a_checkpoint_decides_the_points_and_states(analyzer, pair, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_download", lambda d: dino.create_vit(d.size, d.side).state_dict())
    state = published()
    state["heatmap_head.1.weight"] *= 0  # a flat heatmap, whose mean is the centre
    state["inout_head.3.bias"] -= 100
    foreign = jointgaze.Analyzer(gaze_model=saved(tmp_path, state), backend="torch")
    ours, theirs = analyzer.process(pair), foreign.process(pair)
    assert [p.state for p in ours.people] == ["inside"] * 2
    assert [(p.point, p.state == "inside") for p in theirs.people] == [((0.5, 0.5), False)] * 2
