"""The optional pretrained models that all sources share."""

from concurrent.futures import ThreadPoolExecutor

from jointgaze.attention.things import Examiner
from jointgaze.config import Options
from jointgaze_engines.pretrained import DepthModel, Segmenter


class Aids:
    def __init__(self, options: Options, patient: bool) -> None:
        """If `patient`, a file waits for the examiner, so that every run of it is the same."""
        self.patient = patient
        self.background = ThreadPoolExecutor(1, "jointgaze-scenery")
        segments = options.objects or options.method != "pjat"
        self.segmenter = Segmenter(options.mask_model) if segments else None
        self.examiner = (
            Examiner(options, self.segmenter) if self.segmenter and options.objects else None
        )
        self.depth_model = DepthModel(options.depth_model) if options.depth_model else None
