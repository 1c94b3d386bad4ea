"""The mutants that no test sees, and why. Each is a place, which is a formula or a function, and a kind."""

_EXPLAINED = {
    "It moves no budget in its sixth digit.": "mergeCost count, productSteps count",
    "It only decides whether an overflow is excused.": "withHeadroom count",
    "A bound on the checker's own error is added too, and the cases leave more of it unused than this.": """
        ops/attention/rows:variables dropped, ops/functions/call:magnitude dropped,
        ops/norms/backward:_measured dropped, ops/norms/statistics:_exact_scale dropped,
        ops/norms/statistics:about_mean dropped, ops/norms/statistics:_about_mean dropped,
        ops/products/scaled:_factors dropped, ops/products/scaled:enclose_scaled dropped,
        ops/recurrence:_channels dropped, ops/recurrence:_enclose dropped,
        ops/regrouping/decays:_enclose dropped, ops/regrouping/primitives:_enclose_factor dropped,
        ops/regrouping/primitives:_upper dropped, ops/scans/enclosure:folded_products dropped,
        ops/scans/enclosure:enclose_products dropped, ops/softmax/rows:_measures dropped,
        ops/softmax/rows:_total_may_overflow dropped, rules/sums/budget:_overflow dropped,
        rules/sums/operand:_sizes dropped, rules/sums/rough:_norms dropped""",
    "Other steps outward, on the way to the same variable, make up for it in the cases.": """
        ops/attention/rows:variables swapped, ops/norms/statistics:_about_mean swapped,
        ops/scans/enclosure:enclose_products swapped, ops/softmax/cross_entropy:_losses dropped,
        ops/softmax/rows:_total_may_overflow swapped, proofs/evaluate:_rounded dropped""",
    "The value is still sound: it is exact, or is then raised to a power of two.": """
        ops/casts:_to_nearest dropped, ops/quantisation/dequantize:enclose_dequantize dropped,
        ops/softmax/rows:_shared swapped, ops/softmax/rows:_shared dropped,
        proofs/intervals:between dropped, rules/sums/sequential:_places dropped""",
    "It only decides whether an overflow is excused within one float64 step of a format's range.": """
        ops/casts:_enclose_unless_overflow swapped, ops/casts:_enclose_unless_overflow dropped""",
    "It matters only to a float64 kernel that rounds to nearest, whose underflow unit no float64 holds.": """
        ops/functions/activations:_coarsest_units dropped""",
    "Its rule has no reading, so a wrong value would not be seen.": """
        ops/attention/stepwise:enclose_correction swapped, ops/attention/stepwise:enclose_correction dropped,
        ops/attention/stepwise:_weights swapped, ops/attention/stepwise:_weights dropped""",
}

REASONS = {mutant.strip(): reason for reason, mutants in _EXPLAINED.items() for mutant in mutants.split(",")}
