"""Why a reference is refused, and what to do about it."""

from collections.abc import Iterable

READS_ROUNDED = (
    "The reference takes a number or a shape from a rounded value, on which correct kernels may disagree. "
    "Keep it a tensor and select with torch.where, or pass it as an input."
)
READS_FLOATS = (
    "The reference takes floating-point data out of PyTorch, where its arithmetic cannot be traced. "
    "Compute with the tensor itself."
)
INDEX_ROUNDED = "its indices depend on rounded values. Select with torch.where, or pass them as an input."
LATER_RESULT = (
    "only its first result is covered. Leave the others out, or compute them in steps of their own."
)

_ADVICE = {
    ("linalg_", "_linalg_", "cholesky", "lu_", "triangular_solve", "geqrf", "ormqr"): (
        "a factorisation's error depends on its method. Pass its result as an input."
    ),
    ("_fft_", "view_as_", "complex", "polar", "_conj"): (
        "complex numbers are not covered. Compute with the real and the imaginary parts."
    ),
    ("view.dtype", "bitwise_", "__"): (
        "it works on the bits of a rounded value. Return the codes before they are packed."
    ),
}


def advice(name: str) -> str:
    return next((text for prefixes, text in _ADVICE.items() if name.startswith(prefixes)), "")


def random(name: str) -> str:
    if "dropout" in name:
        return (
            "it is random. Pass its mask as an input and write x * mask / (1 - p), "
            "or put the module in eval mode."
        )
    return "it is random. Draw the numbers outside the reference, and pass them as an input."


def listed(entries: Iterable[str]) -> str:
    lines = "".join(f"\n  {entry}" for entry in entries)
    return (
        f"No theorem covers these operators of the reference:{lines}\n"
        "Write such a step in covered operators (python -m pybounds.pytorch lists them), or compute it "
        "outside the reference and pass its result as an input."
    )
