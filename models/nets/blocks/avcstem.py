"""AVCStem, the MBAV paper's neck block, as its text describes it.

The paper's parameter and operation counts fit a block whose AKConv never runs; `mbav-counted` is
that network. The default of two sampling points is nearest to those counts.
"""

from torch import Tensor, nn

from datatools.models.nets.blocks.akconv import AKConv
from datatools.models.nets.blocks.gsconv import VoVGSCSP
from datatools.models.nets.blocks.positional_encoding import PositionalEncoding
from datatools.models.nets.blocks.wconcat import WConcat


class AVCStem(VoVGSCSP):
    """VoVGSCSP with weighted branches, AKConv to mix them, and a positional encoding."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, points: int = 2, encode: bool = True) -> None:
        super().__init__(in_channels, out_channels, repeats)
        self.join = WConcat(2)
        self.mix = AKConv(out_channels, out_channels, points)
        self.encoding = PositionalEncoding(out_channels) if encode else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.encoding(self.mix(self.join([self.deep(x), self.shallow(x)])))
