"""torch's getters for TF32 raise once its older and newer switches disagree."""

import pytest
import torch

from pybounds.calibration.calibrate import _torch_product
from pybounds.registry.modes import current
from pybounds.running.torch_precision import precision_restored

BACKENDS = torch.backends
CHANGES = {
    "all": (lambda: BACKENDS.set_flags("tf32"), "high"),
    "none": (lambda: BACKENDS.set_flags("ieee"), "highest"),
    "cuda": (lambda: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32"), "high"),
    "mkldnn": (lambda: setattr(BACKENDS.mkldnn.matmul, "fp32_precision", "bf16"), "medium"),
    "convolution": (lambda: setattr(BACKENDS.cudnn.conv, "fp32_precision", "ieee"), "highest"),
    "older": (lambda: torch.set_float32_matmul_precision("medium"), "medium"),
}


def switches():
    holders = BACKENDS, BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn, BACKENDS.mkldnn.matmul
    return [holder.fp32_precision for holder in holders]


@pytest.mark.parametrize("first", CHANGES)
def test_any_switch_is_read_and_put_back_after_any_other(first):
    start = switches(), torch.get_float32_matmul_precision(), BACKENDS.cudnn.allow_tf32
    with precision_restored(torch):
        change, precision = CHANGES[first]
        change()
        before = switches()
        assert current("precision", ()) == precision
        assert _torch_product("float32", torch.ones(2, 2), torch.ones(2, 2)).sum() == 8
        for change, _ in CHANGES.values():
            with precision_restored(torch):
                change()
            assert switches() == before
    assert (switches(), torch.get_float32_matmul_precision(), BACKENDS.cudnn.allow_tf32) == start
