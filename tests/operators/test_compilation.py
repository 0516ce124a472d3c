"""The kernels of composed operators compile for the GPU, which needs no GPU."""

import pytest

from cli.support import infer
from engine.machine import needs_nvrtc
from engine.nets import I64, Input, Net

from .test_standard_cases import DATA

CASES = [
    "col2im_pads",
    "convtranspose_group_2",
    "cumsum_2d_axis_1",
    "deform_conv_with_mask_bias",
    "dft_axis",
    "gridsample_bicubic",
    "lstm_with_peepholes",
    "maxpool_with_argmax_2d_precomputed_strides",
    "nonmaxsuppression_two_classes",
    "qlinearconv",
    "resize_downsample_sizes_cubic_antialias",
    "rotary_embedding_interleaved",
    "scatternd_add",
    "sce_mean_weight_ii",
    "top_k",
]


@needs_nvrtc
@pytest.mark.parametrize("case", CASES)
def test_compiles(case, kernel_cache):
    folder = DATA / "node" / f"test_{case}"
    inputs = sorted(folder.glob("test_data_set_0/input_*.pb"))
    flags = ["--plan", "--compile", "--device", "cpu", "--cache-dir", kernel_cache]
    infer("inspect", folder / "model.onnx", *inputs, *flags)


@needs_nvrtc
def test_a_long_chain_of_dependent_lookups_compiles(load_on):
    """17 steps, which must not take the compiler 2^17 times as long as one."""
    chain = " ".join(f"x{step + 1} = GatherElements(table, x{step})" for step in range(17))
    net = Net(chain, "x17", table=Input(I64, (20,)), x0=Input(I64, (1000,)))
    model = load_on("cpu", net)
    assert model.plan(net.request(), "sm_90", compile=True)["launches"]
