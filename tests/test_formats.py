"""The narrow formats: their constants, and their way through products, probes and files."""

import ml_dtypes
import numpy as np
import pytest
import torch

import pybounds as pb
from pybounds.arithmetic.formats import get_format
from pybounds.arrays.dtypes import dtype_name, numpy_dtype, torch_dtype
from pybounds.files import safetensor
from tests.enclosures import judged

each_format = pytest.mark.parametrize("name", ["e4m3fnuz", "e5m2fnuz", "e8m0", "e3m2", "e2m3", "e2m1"])


@each_format
def test_lean_s_constants_are_those_of_ml_dtypes(name):
    format, info = get_format(name), ml_dtypes.finfo(numpy_dtype(name))
    assert (format.precision, format.max_finite) == (info.nmant + 1, float(info.max))
    assert format.min_normal == float(info.smallest_normal)
    assert format.min_subnormal == float(info.smallest_subnormal)


@each_format
def test_a_safetensors_file_keeps_the_type(name, tmp_path):
    x = np.array([[0.5, 1], [2, 4]]).astype(numpy_dtype(name))
    safetensor.write(tmp_path / "x", {"x": x}, {"note": "kept"})
    tensors, metadata = safetensor.read(tmp_path / "x")
    assert dtype_name(tensors["x"].dtype) == name and np.array_equal(tensors["x"], x)
    assert metadata == {"note": "kept"}


@pytest.mark.parametrize("name", ["e4m3fnuz", "e5m2fnuz", "e3m2", "e2m3", "e2m1"])
def test_a_conversion_must_round_to_nearest(name):
    dtype = numpy_dtype(name)

    def probe(kernel):
        spec = lambda x: pb.quantize(x, name)  # noqa: E731
        return pb.probe(kernel, spec, [(4, 64)], dtype="float32", out_dtype=name, save=False)

    probe(lambda x: x.astype(dtype)).assert_pass()
    assert probe(lambda x: (x * np.float32(0.99)).astype(dtype)).verdict == "mismatch"


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fnuz, torch.float8_e5m2fnuz])
def test_amd_s_matrix_unit_takes_the_fnuz_formats(dtype):
    a = torch.randn(16, 32, generator=torch.Generator().manual_seed(0)).to(dtype)
    out = a.float() @ a.float().T
    pb.assert_close(out, pb.matmul(a, a.T), profile="amd-cdna3")
    # Read with the other FP8 formats' bias, each operand is twice as large.
    assert judged(4 * out, pb.matmul(a, a.T), profile="amd-cdna3").verdict == "mismatch"


def test_types_that_torch_packs_or_lacks_say_what_to_do():
    with pytest.raises(pb.UsageError, match="unpack"):
        pb.tensor(torch.zeros(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2))
    with pytest.raises(pb.UsageError, match="unpack"):
        torch_dtype("e2m3")
