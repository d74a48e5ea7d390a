"""The report of a study that leaves out each context in turn."""

import pandas as pd

from dpsjax.report import ranking, study_figures
from dpsjax.report.groups import with_index
from dpsjax.report.output import Report
from dpsjax.report.tables import Table
from dpsjax.studies.contexts import PooledFindings
from dpsjax.studies.findings import reasons

DESCRIPTIVE = (
    "The pooled errors and confidence set are descriptive. They take the contexts as independent, "
    "but each one's outcomes also trained the others' rules. Their own reports are not affected."
)


def pooled_report(found: PooledFindings) -> Report:
    comparison, ranked = found.comparison, ranking.table(found.comparison)
    unsupported = {
        context: [x for x, advice in each.recommendation.advice.items() if advice.unsupported]
        for context, each in found.contexts.items()
    }
    counts = pd.Series(
        [x for each in unsupported.values() for x in each], dtype=object
    ).value_counts()
    warnings = [
        DESCRIPTIVE,
        *(f"'{x}' failed: {why}" for x, why in reasons(found.failures).items()),
    ]
    warnings += [
        f"'{x}' is unsupported in {n} of {len(unsupported)} contexts." for x, n in counts.items()
    ]
    note = "Beyond treating nobody. The folder `contexts` has each one's report and frozen rules."
    first, *rest = ranking.headlines(comparison, next(iter(found.contexts.values())).target)
    return Report(
        title="Which method travels best?",
        headlines=[first, f"Each of {len(found.contexts)} contexts was the target in turn.", *rest],
        warnings=warnings,
        parts=[
            study_figures.welfare(ranked, comparison.level, found.simulated),
            Table("ranking", "The pooled ranking", ranking.shown(ranked, ["lower", "upper"])),
            Table("by_context", "Welfare in each context", with_index(found.by_context), note),
            *ranking.cost_thresholds(comparison, found.simulated),
            Table("contrasts", "All pairs", comparison.contrasts, folded=True),
        ],
        appendix=[],
        results={
            "methods": ranked.set_index("rule").to_dict("index"),
            "contrasts": comparison.contrasts.to_dict("records"),
            "confidence_set": comparison.confidence_set.included,
            "budget": ranking.budget_of(comparison),
            "descriptive": True,
            "contexts": found.by_context.to_dict("index"),
            "unsupported": unsupported,
            "failures": reasons(found.failures),
        },
        attachments={},
    )


def pooled_summary(found: PooledFindings) -> str:
    table = found.by_context.T.to_string(float_format="{:.4f}".format)
    lines = ["Simulated data."] * found.simulated + [found.comparison.summary(), "", table]
    return "\n".join([*lines, "", f"Warning: {DESCRIPTIVE}"])
