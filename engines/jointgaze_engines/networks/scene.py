"""The image branch's first half: features of the whole scene, made once for everyone."""

from torch import Tensor, nn

from jointgaze_engines import spec
from jointgaze_engines.networks.dino import Dino


class Scene(nn.Module):
    def __init__(self, tier: spec.Tier) -> None:
        super().__init__()
        self.tier, width = tier, tier.scene_width
        self.backbone = Dino(tier.vit, tier.scene_side)
        # Whole channels, as neighbouring tokens are too alike for plain dropout.
        self.dropout = nn.Dropout2d(0.2)
        self.reduce = nn.Conv2d(self.backbone.width, width, 1)
        self.context = nn.Sequential(
            nn.Conv2d(width, width // 2, 3, padding=1), nn.ReLU(), nn.Conv2d(width // 2, width, 1)
        )

    def forward(self, bgr: Tensor) -> Tensor:
        """Take (N, side, side, 3) pictures; give (N, width, grid, grid)."""
        return self.neck(self.backbone(bgr))

    def neck(self, tokens: Tensor) -> Tensor:
        x = self.reduce(self.dropout(tokens))
        return (x + self.context(x)).float()
