"""The text tables of a solver comparison, for its report and the terminal."""

from typing import Any

from klplug.report.tables import TextTable, build_metrics_table
from klplug.simulation.solver_comparison import SolverRuns
from klplug.utils.calendar import format_timestamp

SOLVER_LABELS = {"lemma": "Lemma", "exact": "Exact"}
_MAX_LISTED_PERIODS = 10


def build_runs_table(comparison: SolverRuns[Any], periods_per_year: float | None) -> TextTable:
    """Return the metrics of both backtests."""
    summaries = [result.summary(periods_per_year) for result in (comparison.lemma, comparison.exact)]
    table = build_metrics_table(list(SOLVER_LABELS.values()), summaries)
    return table._replace(header=["Solver", *table.header[1:]])


def build_steps_table(comparison: SolverRuns[Any]) -> TextTable:
    """Return the summary of the steps from the same belief."""
    summary = comparison.summary()
    count_labels = {
        "different_steps": "Periods in which the new weights differ",
        "different_outcomes": "Periods in which the outcomes differ",
        "violated_constraints": "Periods in which the lemma's step violates the constraint",
    }
    rows = [[label, f"{summary[key]:,} of {summary['periods']:,}"] for key, label in count_labels.items()]
    for key, label in (("mean", "Mean"), ("median", "Median"), ("max", "Largest")):
        rows.append([f"{label} distance between the new weights", f"{summary[f'{key}_weight_distance']:.4%}"])
    return TextTable(["Measure", "Value"], rows)


def build_largest_distances_table(comparison: SolverRuns[Any]) -> TextTable:
    """Return the periods with the largest distance between the new weights."""
    number_headers = {
        "lemma_step": "Lemma's step",
        "exact_step": "Exact step",
        "lemma_divergence": "Lemma's divergence",
        "exact_divergence": "Exact divergence",
        "lemma_slack": "Lemma's slack",
    }
    rows = [
        [
            format_timestamp(date),
            row["lemma_outcome"],
            row["exact_outcome"],
            f"{row['weight_distance']:.2%}",
            *(f"{row[column]:.4g}" for column in number_headers),
        ]
        for date, row in comparison.table.nlargest(_MAX_LISTED_PERIODS, "weight_distance").iterrows()
    ]
    header = ["Period", "Lemma's outcome", "Exact outcome", "Distance", *number_headers.values()]
    return TextTable(header, rows, text_column_count=3)
