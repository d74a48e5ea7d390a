"""The report of `dpsjax fit`."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from dpsjax.files import strict_json
from dpsjax.optimise.estimate import Optimum
from dpsjax.report import schooling_figures as figures
from dpsjax.report.output import Report
from dpsjax.report.tables import Table
from dpsjax.report.wages import wage_equation
from dpsjax.schooling.checks import Checks
from dpsjax.schooling.fit import SchoolingFit
from reduced_form import CellEffect

if TYPE_CHECKING:
    from dpsjax.resampling.bootstrap import Bootstrap

CLEARLY_WORSE = 10  # in log-likelihood


def fit_report(fit: SchoolingFit, simulated: bool) -> Report:
    checks, c = Checks(fit), fit.schooling.settings
    experiment = checks.experiment(within_cells=True)
    effects = _effects(fit, experiment, checks.experiment(within_cells=False))
    logliks, shares = checks.logliks(), fit.type_shares().reset_index()
    by_age, by_grade = checks.enrolment_by(c.age, "age"), checks.enrolment_by(c.grade, "grade")
    effects_by_age = fit.effects_by(c.age).rename_axis("age").reset_index().astype({"age": int})
    clustered = ", clustered" * bool(fit.estimate.clusters and fit.estimate.errors == "sandwich")
    return Report(
        title="The dynamic schooling model",
        headlines=fit.headlines(),
        warnings=fit.warnings + _misfit(fit, logliks, experiment),
        parts=[
            effects,
            figures.effect_distribution(
                checks.effects["effect"].to_numpy(), checks.weights, simulated
            ),
            Table("effect_by_age", "The model's effect by age", effects_by_age),
            Table(
                "fit",
                "How well the model fits",
                logliks,
                "The static logit has the model's terms, the wage offer, the grant, the type-share "
                "terms, and the ends of primary and secondary school. "
                "Cell means have one probability for each age, sex, grade and arm.",
            ),
            figures.enrolment(by_age, "age", "Age", simulated),
            figures.enrolment(by_grade, "grade", "Grades completed", simulated),
            Table(
                "estimates",
                "Estimates",
                fit.table().reset_index(),
                f"Standard errors: {fit.estimate.errors.replace('_', ' ')}{clustered}.",
            ),
            Table("type_shares", "Shares of the unobserved types", shares),
            _maxima(fit),
            *wage_equation(c, "First stage: "),
        ],
        appendix=[
            Table("fit_by_age", "Enrolment by age", by_age),
            Table("fit_by_grade", "Enrolment by grades completed", by_grade),
        ],
        results={
            **_results(fit),
            "experiment": experiment and experiment._asdict(),
            "type_shares": shares.to_dict("records"),
            "comparisons": logliks.to_dict("records"),
        },
        attachments={"fit.json": strict_json(fit.state())},
    )


def with_bootstrap(report: Report, found: "Bootstrap") -> Report:
    table = found.table()
    note = f"{found.headline()} Each refits any pass rates and wages, and climbs from the estimate."
    summary = {
        "draws": len(found.draws),
        "failures": found.failures,
        **table.to_dict("index")["mean_effect"],
    }
    return replace(
        report,
        warnings=report.warnings + [found.headline()] * bool(found.failures),
        parts=[*report.parts, Table("bootstrap", "Bootstrap errors", table.reset_index(), note)],
        appendix=[*report.appendix, Table("bootstrap_draws", "Bootstrap draws", found.draws)],
        results=report.results | {"bootstrap": summary},
    )


def _results(fit: SchoolingFit) -> dict[str, Any]:
    errors, interval = fit.std_errors, fit.quantities.loc["mean_effect"]
    return {
        "loglik": fit.loglik,
        "converged": fit.converged,
        "children": fit.estimate.people,
        "clusters": fit.estimate.clusters,
        "prior": fit.optima[0].prior,
        "mean_effect": fit.mean_effect,
        "mean_effect_std_error": fit.mean_effect_std_error,
        "mean_effect_lower": interval["lower"],
        "mean_effect_upper": interval["upper"],
        "estimates": {
            name: {"value": value, "std_error": errors[name], "note": fit.flags.get(name)}
            for name, value in fit.params.items()
        },
        "optima": list(map(_stored, fit.optima)),
        "other_priors": list(map(_stored, fit.estimate.other_priors)),
    }


def _effects(fit: SchoolingFit, within: CellEffect | None, overall: CellEffect | None) -> Table:
    rows: list[tuple] = [("Model", fit.mean_effect, fit.mean_effect_std_error)]
    rows += [
        (f"Model, prior of scale {x.prior:.3g}", x.mean_effect, None)
        for x in fit.estimate.other_priors
    ]
    note = "Enrolment with everyone entitled to the schedule from now on, less that with nobody."
    if fit.estimate.other_priors:
        note += (
            " Other priors are climbed from the highest maxima below, with no search of their own."
        )
    note += " The headline's interval covers these, and any maximum that is nearly as high."
    if within and overall:
        rows.append(("Experiment, within age, sex and grade", within.estimate, within.std_error))
        rows.append(("Experiment, difference in means", overall.estimate, overall.std_error))
        note += (
            " The model holds today's grade as it is, and so does the comparison within cells, "
            f"which covers {within.share_covered:.1%} of children. Both assume randomised arms."
        )
    frame = pd.DataFrame(rows, columns=["source", "effect", "std_error"]).astype(
        {"std_error": float}
    )
    return Table("mean_effect", "The grant's mean effect on enrolment", frame, note)


def _maxima(fit: SchoolingFit) -> Table:
    frame = pd.DataFrame(
        {
            "log_posterior": each.objective,
            "log_likelihood": each.loglik,
            "starts": each.starts,
            "mean_effect": each.mean_effect,
            "confirmed": each.confirmed,
        }
        for each in fit.optima
    )
    note = (
        "The first row is the fit. Only the highest end points are confirmed as maxima with the "
        "exact Hessian; the others are where a start stopped gaining."
    )
    shown = frame if fit.optima[0].prior else frame.drop(columns="log_posterior")
    return Table("maxima", "Where the starts ended", shown, note)


def _misfit(fit: SchoolingFit, logliks: pd.DataFrame, experiment: CellEffect | None) -> list[str]:
    found = []
    static = logliks.set_index("model").loc["Static logit"]
    if (gap := static["log_likelihood"] - fit.loglik) > CLEARLY_WORSE:
        found.append(
            f"A static logit with {static['parameters']:.0f} coefficients fits better, by "
            f"{gap:.0f} in log-likelihood, so the model is misspecified for these data."
        )
    if (
        experiment
        and abs(fit.mean_effect - experiment.estimate) > fit.critical_value * experiment.std_error
    ):
        found.append(
            f"The model's effect, {fit.mean_effect:.4f}, is outside the 95% interval of the "
            f"experiment's, {experiment.estimate:.4f} (standard error {experiment.std_error:.4f})."
        )
    return found


def _stored(optimum: Optimum) -> dict[str, Any]:
    found = asdict(optimum)
    quantities = found.pop("quantities")
    return found | quantities
