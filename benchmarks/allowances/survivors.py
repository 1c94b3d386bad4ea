"""The mutants that no test sees, and why. Each is a place, which is a formula or a function, and a kind."""

_EXPLAINED = {
    "It moves no budget in its sixth digit.": """
        boostOf count, mergeCost count, productSteps count, underflowGap count""",
    "It only decides whether an overflow is excused.": """
        withHeadroom count""",
    "In the cases, the variable has more slack than this, such as a bound on the checker's own error.": """
        ops/attention/backward:__init__ dropped, ops/attention/rows:variables dropped,
        ops/attention/forward:_rest dropped, ops/attention/forward:output dropped,
        ops/attention/upstream:_of_output dropped,
        ops/functions/activations:_unless_unhalved_overflows dropped,
        ops/functions/call:magnitude dropped, ops/norms/backward:_measured dropped,
        ops/norms/forward:enclose_rms_norm dropped, ops/norms/statistics:_about_mean dropped,
        ops/norms/statistics:_exact_scale dropped, ops/norms/statistics:about_mean dropped,
        ops/products/scaled:_factors dropped, ops/products/scaled:enclose_scaled dropped,
        ops/recurrence:_enclose dropped, ops/regrouping/decays:_enclose dropped,
        ops/regrouping/primitives:_enclose_factor dropped, ops/regrouping/primitives:_upper dropped,
        ops/scans/enclosure:enclose_products dropped, ops/scans/enclosure:folded_products dropped,
        ops/softmax/rows:_measures dropped, ops/softmax/rows:_total_may_overflow dropped,
        ops/softmax/rows:added_up dropped, rules/sums/budget:_overflow dropped,
        rules/sums/rough:_norms dropped""",
    "Other steps outward, on the way to the same variable, make up for it in the cases.": """
        arithmetic/accuracy:in_either_base dropped, ops/norms/statistics:_about_mean swapped,
        ops/scans/enclosure:enclose_products swapped, ops/softmax/cross_entropy:_losses dropped,
        ops/softmax/rows:_total_may_overflow swapped, proofs/evaluate:_rounded dropped""",
    "The value is still sound: it is exact, or is then raised to a power of two.": """
        ops/casts:_to_nearest dropped, ops/quantisation/dequantize:enclose_dequantize dropped,
        ops/softmax/rows:_shared dropped, ops/softmax/rows:_shared swapped,
        proofs/intervals:between dropped, rules/sums/sequential:_places dropped""",
    "It only decides whether an overflow is excused within one float64 step of a format's range.": """
        ops/casts:_enclose_unless_overflow dropped, ops/casts:_enclose_unless_overflow swapped""",
    "It matters only to a float64 kernel that rounds to nearest, whose underflow unit no float64 holds.": """
        ops/functions/activations:_coarsest_units dropped""",
    "No case reaches it where a reading would see it, so a wrong value would pass.": """
        ops/attention/stepwise:_correction_error dropped, ops/attention/stepwise:_weights dropped,
        ops/attention/stepwise:_weights swapped, ops/attention/stepwise:enclose_correction dropped,
        ops/attention/stepwise:enclose_correction swapped,
        ops/functions/activations:_unless_unhalved_overflows swapped""",
}

REASONS = {mutant.strip(): reason for reason, mutants in _EXPLAINED.items() for mutant in mutants.split(",")}
