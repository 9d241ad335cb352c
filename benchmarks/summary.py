"""The README's headline figures, taken from the tables in the docs."""

from benchmarks.forecasts import RECORDING_CLASSES
from benchmarks.tables import benchmark, read_table


def _get_cells(rows, label, *columns):
    row = next(row for row in rows if row[0] == label)
    return [row[column] for column in columns]


@benchmark("headline")
def summarize_results():
    """Quote the main results."""
    held_out = [row for row in read_table("held_out") if row[1] == "5%"]
    drifting = [row[1:] for row in read_table("drift_long")]
    speedups = {row[0]: row[-1] for row in read_table("peers") if row[1] == "300"}
    yield "What", "Measured"
    gross_errors, coverage = _get_cells(read_table("calibration_totals"), "`forecast`", 2, 4)
    draw_count, answered = _get_cells(read_table("calibration"), "**All**", 1, 2)
    yield (
        f"{draw_count} new random experiments, most with measurement faults",
        f"{gross_errors} gross errors; {answered} get an answer; {coverage} of the intervals cover",
    )
    for name in RECORDING_CLASSES[:3]:
        answered, error, width = _get_cells(held_out, name, 3, 5, 6)
        text = f"median error {error}, 90% interval {width} wide"
        if error == "none":
            text = f"only {answered} get an answer"
        yield name.replace(":", ";"), text
    answered, coverage = _get_cells(held_out, "**All**", 3, 7)
    yield (
        "All five classes of held-out recordings",
        f"{answered} get an answer, and {coverage} of the intervals cover",
    )
    (false_positives,) = _get_cells(read_table("no_transition"), "**All**", 3)
    yield "Data that cannot tip", f"{false_positives} of 200 give a transition"
    (detection_rate,) = _get_cells(drifting, "**All**", 2)
    yield (
        "One drifting series of 8,000 samples, on 12 other systems",
        f"{detection_rate} get a warning of the right kind",
    )
    (auc,) = _get_cells(read_table("drift_heart"), "Area under the curve", 1)
    yield (
        "Real data: heart cells before their rhythm doubles (deep learning: 0.942)",
        f"area under the ROC curve {auc}",
    )
    (median_error,) = _get_cells(read_table("presets"), "`cycle`", 2)
    yield (
        "The paper's limit cycle, with settings tuned on it (the paper's error is 5e-3)",
        f"median error {median_error} in ε",
    )
    yield (
        "Speed over the faster of ReservoirPy and echostatenetwork, at m = 300",
        "{Train} to train, {One run} to run, {Sweep} to sweep".format(**speedups),
    )
