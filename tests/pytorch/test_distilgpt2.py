import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "distilgpt2_block.py"


def test_every_kernel_of_a_real_block_passes(monkeypatch, capsys):
    example = runpy.run_path(str(EXAMPLE))
    try:
        example["AutoTokenizer"].from_pretrained(example["MODEL"])
    except OSError as error:
        pytest.skip(f"The model cannot be downloaded: {error}")
    monkeypatch.setattr("sys.argv", [EXAMPLE.name])
    assert example["main"]() == 0
    printed = capsys.readouterr().out
    assert all(kernel in printed for kernel in ("layer_norm", "addmm", "attention", "tanh"))
