import math

import pytest
import torch
from literal_blocks import to_reference_blocks
from tiny_models import perturb_parameters
from torch.nn import functional as F
from ultralytics.utils.loss import BboxLoss

from datatools.models.nets.blocks.akconv import AKConv
from datatools.models.nets.blocks.coordinate_attention import CoordinateAttention
from datatools.models.nets.blocks.dcn import DCNv2
from datatools.models.nets.blocks.evc import EVC, Codebook
from datatools.models.nets.blocks.mbca import MBCA
from datatools.models.nets.blocks.nam import NAM
from datatools.models.nets.blocks.odconv import ODConv
from datatools.models.nets.blocks.positional_encoding import PositionalEncoding
from datatools.models.nets.blocks.wconcat import WConcat
from datatools.models.ultralytics_compat.trainer import InnerIoULoss

BLOCK_FACTORIES = {
    "AKConv": lambda: AKConv(8, 12, 5),
    "attention": lambda: CoordinateAttention(8),
    "attention by means": lambda: CoordinateAttention(8, max_pool=False),
    "codebook": lambda: Codebook(8, 6),
    "DCNv2": lambda: DCNv2(8, 12),
    "MBCA": lambda: MBCA(8, 8),
    "ODConv": lambda: ODConv(8),
    "EVC": lambda: EVC(8, 8, 6, is_upsampled=True),
}


def run_forward_backward(block, x):
    """Return the output, gradients and running statistics after a forward and backward pass."""
    x = x.clone().requires_grad_()
    y = block(F.interpolate(x, scale_factor=2) if isinstance(block, EVC) else x)
    y.backward(torch.arange(y.numel(), dtype=y.dtype).sin().reshape(y.shape))
    gradients = {name: parameter.grad for name, parameter in block.named_parameters()}
    return {"y": y, "x": x.grad, **gradients, **dict(block.named_buffers())}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", BLOCK_FACTORIES)
def test_block_matches_its_reference(name, training, layout):
    torch.manual_seed(0)
    block = perturb_parameters(BLOCK_FACTORIES[name]()).double().train(training).to(memory_format=layout)
    reference = to_reference_blocks(block)
    assert [type(m) for m in reference.modules()] != [type(m) for m in block.modules()]
    x = (torch.randn(3, 8, 7, 10, dtype=torch.float64) + 0.5).contiguous(memory_format=layout)
    torch.testing.assert_close(run_forward_backward(block, x), run_forward_backward(reference, x), rtol=1e-8, atol=1e-9)


def test_initial_dcn_equals_half_a_convolution():
    block, x = DCNv2(4, 4), torch.randn(1, 4, 5, 6)
    torch.testing.assert_close(block.apply_deformable_conv(x), block.conv(x) / 2, rtol=0, atol=1e-5)


def test_sampling_positions_are_accurate_in_bfloat16():
    block, x = DCNv2(1, 1), torch.randn(1, 1, 4, 700)
    with torch.autocast("cpu", torch.bfloat16):
        actual = block.apply_deformable_conv(x.bfloat16())
    torch.testing.assert_close(actual.float(), block.apply_deformable_conv(x), rtol=0, atol=0.02)


def test_wconcat_normalizes_and_clamps_weights():
    join = WConcat(3)
    join.weight.data = torch.tensor([3.0, 1.0, -2.0])
    weights = join([torch.ones(1, 1, 1, 1)] * 3).flatten().tolist()
    assert weights == pytest.approx([0.75, 0.25, 0], abs=1e-4)


def test_encoding_starts_at_zero_and_adds_sinusoids():
    encoding, x = PositionalEncoding(4), torch.zeros(1, 4, 3, 6)
    assert not encoding(x).any()
    encoding.gain.data.fill_(1)
    waves = [wave(2 * rate) + wave(5 * rate) for rate in (1, 0.01) for wave in (math.sin, math.cos)]
    assert encoding(x)[0, :, 2, 5].tolist() == pytest.approx(waves, abs=1e-6)


@pytest.mark.parametrize("training", [True, False])
def test_on_its_grid_nam_is_a_batch_norm_over_pixels(training):
    def apply_gate(norm, x):
        return x * (norm(x) * (norm.weight.abs() / norm.weight.abs().sum())[:, None, None]).sigmoid()

    nam, x = perturb_parameters(NAM(6, 6, grid=4), 1).train(training), torch.randn(3, 6, 4, 4)
    pixels = apply_gate(nam.channel_norm, x).flatten(2).transpose(1, 2)[..., None]
    expected = apply_gate(nam.pixel_norm, pixels).transpose(1, 2).reshape(x.shape)
    torch.testing.assert_close(nam(x), expected)


def test_the_codebook_does_not_grow_with_the_map():
    codebook, x = Codebook(8, 4), torch.rand(1, 8, 3, 3)
    torch.testing.assert_close(codebook(x.repeat(1, 1, 4, 5)), codebook(x), rtol=1e-4, atol=1e-4)


def test_inner_iou_loss_adds_iou_minus_inner_iou():
    predicted, target = torch.tensor([[[[0.0, 0, 4, 4]]], [[[1.0, 0, 5, 4]]]])
    arguments = (
        *(torch.zeros(1, 1, 64), predicted, torch.tensor([[2.0, 2]]), target),
        *(torch.ones(1, 1, 1), 1.0, torch.ones(1, 1, dtype=torch.bool), None, None),
    )
    extra = InnerIoULoss(16, 0.5)(*arguments)[0] - BboxLoss(16)(*arguments)[0]
    assert float(extra) == pytest.approx(3 / 5 - 1 / 3, abs=1e-5)
