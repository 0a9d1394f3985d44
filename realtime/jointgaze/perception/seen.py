"""What perception has found in one frame."""

from dataclasses import KW_ONLY, dataclass, field

from jointgaze.capture.frame import Frame
from jointgaze.perception.heads import Heads
from jointgaze_engines.inference import Features
from jointgaze_engines.pictures import Floats, Pyramid


@dataclass(eq=False)
class Seen:
    frame: Frame
    _: KW_ONLY
    picture: Pyramid = field(init=False)
    cut: bool = False
    pan: Floats | None = None  # how far the scene has moved in the picture since the last frame
    heads: Heads = field(init=False)
    balls: Floats = field(init=False)
    traits: Floats = field(init=False)
    features: Features = ()
    hidden: Floats | None = None  # boxes that no picture may show

    @property
    def size(self) -> tuple[int, int]:
        return self.picture.width, self.picture.height
