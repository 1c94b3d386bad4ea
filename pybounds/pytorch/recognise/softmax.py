"""Recognises a softmax in its usual spellings, with the sinks that take a share and give nothing."""

from dataclasses import dataclass

from pybounds.graph.description import Description
from pybounds.pytorch.recognise.views import Rows, bare, operands, uncast


@dataclass(frozen=True)
class Logits:
    rows: Rows
    sinks: Description | None = None
    """More logits for each row, in the arrangement where the search began."""

    def unshifted(self) -> "Logits":
        """Taking one number from a whole row changes no share."""
        rows = self.rows
        while rows.x.op == "subtract" and rows.is_per_row(rows.x.inputs[1]) and self.sinks is None:
            if rows.x.inputs[0].shape != rows.x.shape:
                break
            rows = rows.at(rows.x.inputs[0])
        return Logits(rows, self.sinks)

    def without_sinks(self, kept: range | None = None) -> "Logits":
        """Splits off what is joined to the logits `kept`; by default, a single one joined to several."""
        rows = self.rows
        if rows.x.op != "concatenate" or rows.x.params["axis"] != rows.axis or len(rows.x.inputs) != 2:
            return self
        first, second = (part.shape[rows.axis] for part in rows.x.inputs)
        spans = [range(first), range(first, first + second)]
        kept = kept or (spans[0] if second == 1 else spans[1] if first == 1 else None)
        if kept not in spans:
            return self
        scores, sinks = rows.x.inputs[:: 1 if kept == spans[0] else -1]
        return Logits(rows.at(scores), rows.beside(sinks))


def reduced_rows(rows: Rows, y: Description, op: str) -> Description | None:
    """What `y`, which broadcasts against `rows`, is the `op` of, along the axis of those rows."""
    reduction, shape = bare(y), list(rows.x.shape)
    shape[rows.axis] = 1
    if reduction.op != op or y.shape != tuple(shape):
        return None
    axes = reduction.params["axis" if "axis" in reduction.params else "axes"]
    terms = reduction.inputs[0]
    found = Rows(terms, axes[0]).unviewed() if len(axes) == 1 else None
    if found is None or found.x.shape != rows.x.shape or found.axis != rows.axis:
        return None
    return found.x if _keeps_order(found) else None


def _keeps_order(rows: Rows) -> bool:
    return all(op == "reshape" or list(move) == sorted(move) for op, move in rows.moves)


def as_softmax(rows: Rows) -> Logits | None:
    """The logits whose softmax these rows are. Some shares, those of sinks, may have been dropped."""
    x = rows.x
    if x.op == "slice":
        source, start = x.inputs[0], x.params["starts"][rows.axis]
        others = [at for at in range(x.ndim) if at != rows.axis]
        if {*x.params["steps"]} != {1} or any(x.shape[at] != source.shape[at] for at in others):
            return None
        whole = as_softmax(rows.at(source))
        found = (
            whole and whole.sinks is None and whole.without_sinks(range(start, start + x.shape[rows.axis]))
        )
        return found if found and found.sinks is not None else None
    if x.op == "softmax" and x.params["axes"] == (rows.axis,):
        return Logits(rows.at(x.inputs[0])).unshifted()
    if exponent := operands(x, "exp"):
        if exponent[0].op == "log_softmax" and exponent[0].params["axes"] == (rows.axis,):
            return Logits(rows.at(exponent[0].inputs[0])).unshifted()
        logits, total = operands(exponent[0], "subtract") or (x, x)
        normalised = logits.shape == x.shape and reduced_rows(rows, total, "logsumexp") is logits
        return Logits(rows.at(logits)).unshifted() if normalised else None
    return _as_quotient(rows, *quotient) if (quotient := operands(x, "divide")) else None


def _as_quotient(rows: Rows, weights: Description, total: Description) -> Logits | None:
    if weights.op != "exp" or weights.shape != rows.x.shape:
        return None
    logits = Logits(rows.at(weights.inputs[0]))
    if reduced_rows(rows, total, "sum") is weights:
        return logits.unshifted()
    terms = operands(total, "add")
    for own, other in (terms, terms[::-1]) if terms else ():
        if reduced_rows(rows, own, "sum") is weights and other.op == "exp" and rows.is_per_row(other):
            scores, sink = uncast(weights.inputs[0]), uncast(other.inputs[0])
            shifted = operands(scores, "subtract"), operands(sink, "subtract")
            if all(shifted) and shifted[0][1] is shifted[1][1] and rows.is_per_row(shifted[0][1]):
                scores, sink = shifted[0][0], sink.inputs[0]
            return Logits(rows.at(scores), rows.beside(sink)) if scores.shape == weights.shape else None
    return None
