"""Other people's models, by hub name or folder: masks, object names and monocular depth."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from jointgaze_engines.errors import EngineError
from jointgaze_engines.pictures import Floats, Image

MASK_SIDE = 256  # masks and depth are stretched over the picture
LEAST_MASK_SCORE = 0.6
MASK_AREAS = (6 / MASK_SIDE**2, 0.25)  # a larger region is a wall or a floor
SAME_MASK_IOU = 0.6
PROMPTS_AT_ONCE = 16
LEAST_NAME_SCORE = 0.7
NAME_IOU = 0.4
NAMER_SIZE = {"shortest_edge": 480, "longest_edge": 853}


class Regions(NamedTuple):
    masks: NDArray[np.bool_]  # (regions, MASK_SIDE, MASK_SIDE)
    scores: Floats


class _Pretrained:
    """PyTorch and Transformers are imported late: they take seconds, and most runs need neither."""

    def __init__(self, name: str, kind: str) -> None:
        import torch

        try:
            import transformers
        except ImportError:
            raise EngineError(f'{name} needs: pip install "jointgaze[objects]"') from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        where, self._torch, self._lock = str(Path(name).expanduser()), torch, threading.Lock()
        where = where if Path(where).is_dir() else name
        try:
            self._prepare = transformers.AutoImageProcessor.from_pretrained(where)
            model, loading = getattr(transformers, kind).from_pretrained(
                where, output_loading_info=True
            )
        except (OSError, ValueError) as error:
            raise EngineError(f"cannot load {name}: {str(error).splitlines()[0]}") from error
        if loading["missing_keys"]:
            raise EngineError(f"{name} lacks weights, such as {min(loading['missing_keys'])}")
        self._model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    def _pixels(self, image: Image, **options: object) -> Any:
        rgb = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        prepared = self._prepare(
            rgb, return_tensors="pt", input_data_format="channels_last", **options
        )
        return prepared["pixel_values"].to(self._model.device)


class Segmenter(_Pretrained):
    """SAM 2.1."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "Sam2Model")

    def __call__(self, image: Image, points: Floats) -> Regions:
        """The distinct objects at these points in 0..1, surest first."""
        found = Regions(np.zeros((0, MASK_SIDE, MASK_SIDE), bool), np.zeros(0, np.float32))
        if not len(points):
            return found
        with self._lock, self._torch.inference_mode():
            pixels = self._pixels(image)
            embeddings = self._model.get_image_embeddings(pixels)
            prompts = self._torch.tensor(points * pixels.shape[-1], device=pixels.device)
            for some in prompts[None, :, None].split(PROMPTS_AT_ONCE, 1):
                output = self._model(image_embeddings=embeddings, input_points=some)
                masks, scores = output.pred_masks[0] > 0, output.iou_scores[0]
                areas = masks.float().mean((2, 3))
                scores, best = (scores * ((areas >= MASK_AREAS[0]) & (areas <= MASK_AREAS[1]))).max(
                    1
                )
                found = Regions(
                    np.concatenate([found.masks, masks[range(len(best)), best].cpu()]),
                    np.concatenate([found.scores, scores.cpu()]),
                )
        return _distinct(found)


def _distinct(regions: Regions) -> Regions:
    masks, kept = regions.masks, list[int]()
    for index in np.argsort(-regions.scores, kind="stable").tolist():
        shared, either = (
            how(masks[kept], masks[index]).sum((1, 2)) for how in (np.minimum, np.maximum)
        )
        if (
            regions.scores[index] >= LEAST_MASK_SCORE
            and not (shared > SAME_MASK_IOU * either).any()
        ):
            kept.append(index)
    return Regions(masks[kept], regions.scores[kept])


class Namer(_Pretrained):
    """A COCO detector, such as DETR."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "AutoModelForObjectDetection")

    def __call__(self, image: Image, xyxy: Sequence[float]) -> str | None:
        """The name of the object that fills this box in 0..1, if the detector is sure."""
        from torchvision.ops import box_iou

        with self._lock, self._torch.inference_mode():
            output = self._model(self._pixels(image, size=NAMER_SIZE))
            (found,) = self._prepare.post_process_object_detection(output, LEAST_NAME_SCORE)
            overlaps = box_iou(found["boxes"].cpu(), self._torch.tensor([xyxy]))[:, 0]
        if not len(overlaps) or overlaps.max() < NAME_IOU:
            return None
        return self._model.config.id2label[int(found["labels"][overlaps.argmax()])]


class DepthModel(_Pretrained):
    """Depth Anything V2, or another model of its kind."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "AutoModelForDepthEstimation")
        if not hasattr(self._model.config, "depth_estimation_type"):
            raise EngineError(f"{name} does not say whether it gives depth or its inverse")

    def __call__(self, image: Image) -> Floats:
        """Depth, up to a scale. NaN is the sky."""
        with self._lock, self._torch.inference_mode():
            raw = self._model(self._pixels(image)).predicted_depth[0].float().cpu().numpy()
        raw = cv2.resize(raw, (MASK_SIDE, MASK_SIDE), interpolation=cv2.INTER_NEAREST)
        raw = np.where(raw > 0, raw, np.nan).astype(np.float32)
        return raw if self._model.config.depth_estimation_type == "metric" else 1 / raw
