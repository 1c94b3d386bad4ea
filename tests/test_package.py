"""The package as users get it: installed outside the checkout, with no Lean and no torch."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RUNTIME = ["numpy", "ml_dtypes", "array-api-compat", "click", "rich", "safetensors"]


def run(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_neither_import_nor_help_loads_a_heavy_library():
    script = (
        "import sys; from pybounds.cli import main; main(['--help'], standalone_mode=False);"
        "assert not {'torch', 'sympy', 'jax', 'gguf'} & sys.modules.keys()"
    )
    assert "check" in run(sys.executable, "-c", script, cwd=ROOT)


def test_the_readmes_examples(tmp_path):
    blocks = re.findall(
        r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", (ROOT / "README.md").read_text("utf-8"), re.S
    )
    (tmp_path / "example.py").write_text("\n".join(code for code, _ in blocks))
    printed = run(sys.executable, "example.py", cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)})
    shown = [line for _, text in blocks for line in text.splitlines() if line.strip() != "…"]
    assert shown and all(line in printed for line in shown), printed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_in_the_docs_lead_somewhere_and_the_readme_lists_every_page():
    pages = sorted((ROOT / "docs").glob("*.md"))
    for page in [ROOT / "README.md", *pages]:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, file, anchor)
    assert all(f"docs/{page.name}" in (ROOT / "README.md").read_text("utf-8") for page in pages)


def test_a_wheel_built_from_the_sdist_runs_the_main_job(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    # Only the required libraries are visible, so torch is absent.
    installed = Path(sysconfig.get_path("purelib"))
    for top in {file.parts[0] for name in RUNTIME for file in metadata.files(name)} - {".."}:
        (site / top).symlink_to(installed / top)
    assert (site / "pybounds" / "py.typed").exists()
    shutil.copy(ROOT / "examples" / "numpy_kernels.py", tmp_path)
    words = [sys.executable, "-S", "-m", "pybounds", "check", "numpy_kernels.py", "-k", "numpy_sum"]
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site), "PATH": ""}}
    assert "1 pass" in run(*words, **options)

    source = site / "pybounds" / "_shipped" / "lean" / "PyBounds" / "Bounds" / "Sum.lean"
    source.write_text(source.read_text("utf-8") + "\n", "utf-8")
    with pytest.raises(AssertionError, match=r"Sum\.lean\s+has\s+changed"):
        run(*words, **options)
