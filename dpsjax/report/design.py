"""The report of `dpsjax design`."""

import math

from dpsjax.files import strict_json
from dpsjax.report.figures import BLUE, ORANGE, new_axes, picture
from dpsjax.report.output import Report
from dpsjax.report.tables import Table, number
from dpsjax.schooling.design import ScheduleDesign
from dpsjax.schooling.fit import SchoolingFit

UNITS = {"enrolment": "years of enrolment", "grades": "completed grades"}


def design_report(design: ScheduleDesign, fit: SchoolingFit, simulated: bool) -> Report:
    totals, unit = design.totals, UNITS[design.objective]
    goal, cost = (totals.loc[name].to_dict() for name in (design.objective, "cost"))
    axes = new_axes("Discounted spending for each child", unit.capitalize(), left=0.8)
    axes.plot(
        design.frontier["cost"],
        design.frontier[design.objective],
        "o-",
        color=BLUE,
        label="best schedules",
    )
    axes.plot(cost["current"], goal["current"], "s", color=ORANGE, label="current schedule")
    axes.legend(frameon=False)
    note = (
        "For the mean child, over the remaining years, with everyone entitled. The first three "
        "columns are at the estimates. A schedule chosen on them looks better there than it is, by "
        "its optimism; the difference and its error allow for that."
    )
    uncorrected, (low, high) = goal["designed"] - goal["current"], design.interval
    precision = (
        f"standard error {number(goal['std_error'])}; 95% interval {low:+.4f} to {high:+.4f}"
        if math.isfinite(goal["std_error"])
        else "standard error unknown"
    )
    return Report(
        title="The grant schedule that buys the most",
        headlines=[
            f"Beside the current schedule, the designed one changes {unit} by "
            f"{goal['difference']:+.4f} for each child ({precision}).",
            "That allows for its having been chosen on the same estimates, at which the change is "
            f"{uncorrected:+.4f}.",
            f"It costs {cost['designed']:,.2f} for each child, against {cost['current']:,.2f} now. "
            f"The current schedule adds {goal['current'] - goal['no_grant']:.4f} to no grant.",
        ],
        warnings=design.warnings + fit.warnings,
        parts=[
            Table("schedule", "The schedule", design.amounts),
            Table("totals", "What it buys", totals.rename_axis("total").reset_index(), note),
            picture(
                "frontier", "The most that each budget can buy, less the optimism.", axes, simulated
            ),
            Table(
                "other_maxima",
                "The gain at the fit's highest maxima",
                design.other_maxima,
                "The first row is the fit. Both schedules stay as they are, and the optimism is "
                "not taken off.",
            ),
        ],
        appendix=[Table("frontier", "The frontier", design.frontier)],
        results={
            "schedule": design.schedule,
            "objective": design.objective,
            "budget": design.budget,
            **{name: totals.at[name, "designed"] for name in totals.index},
            **{name: totals[name].to_dict() for name in ("current", "no_grant")},
            "gain": goal["difference"],
            "gain_std_error": goal["std_error"],
            "gain_interval": [low, high],
            "uncorrected_gain": uncorrected,
            "frontier": design.frontier.to_dict("records"),
            "other_maxima": design.other_maxima.to_dict("records"),
        },
        attachments={"fit.json": strict_json(fit.state())},
    )
