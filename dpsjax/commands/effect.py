"""`dpsjax effect`."""

from pathlib import Path
from typing import Any

from dpsjax.commands.progress import showing_progress
from dpsjax.commands.run import Run
from dpsjax.commands.table import Table, with_options
from dpsjax.report.effect import MODELS, effect_report, side_by_side
from dpsjax.report.figures import default_style
from dpsjax.studies.preparing import filtered
from dpsjax.studies.reading import Reader, words_in
from dpsjax.studies.schema import EffectFile
from evaluation import InputError
from evaluation.context import as_names
from reduced_form.selection import Analysis


def effect(
    source: Path,
    out: Path,
    seed: int | None,
    where: list[str],
    reading: dict[str, Any],
    **options: Any,
) -> None:
    """`source` is a table or a study file, whose keys the options replace. Filters add up."""
    given = {key: value for key, value in options.items() if value not in (None, [], False)}
    words, filters = set(words_in([given, where])), list(where)
    if source.suffix.lower() == ".toml":
        reader = Reader(source, EffectFile)
        file = reader.file
        given = dict(file.columns) | dict(file.effect) | given
        reader.words |= words
        read: Reader[EffectFile] | Table = reader
        frame = reader.data(with_options(file.data, reading), [given["cluster"]], given["strata"])
        filters[:0] = as_names(file.data.where)
        seed, simulated = file.seed if seed is None else seed, file.data.simulated
    else:
        read = Table(source, reading, words, given)
        frame, seed, simulated = read.frame, seed or 0, False
    for key in ("outcome", "treatment"):
        if not given.get(key):
            raise InputError(f"Name the {key}'s column, with --{key}.")
    penalty = given.pop("penalty", "plugin")
    if penalty not in ("plugin", "cv", "bic"):
        raise InputError(f"The penalty is plugin, cv or bic, not '{penalty}'.")
    given.pop("id", None)
    run = Run("effect", out, read)
    analysis = Analysis(filtered(frame, where, read.notes), **given)

    controls, models, left_out = analysis.controls, {}, []
    shown = ["none", "plugin", "cv"] if controls.candidates else []
    if controls.always or controls.baseline:
        shown.insert(0, "none")
    with showing_progress() as bar:
        for name in dict.fromkeys([*shown, penalty]):
            bar.stage(MODELS[name])
            try:
                models[name] = analysis.effect(None if name == "none" else name, seed)
            except InputError as error:
                if name in ("none", penalty):
                    raise
                left_out.append(f"The {MODELS[name]} model is left out: {error}")
        warnings = models[penalty].warnings + left_out
        balance = analysis.balance()
        with default_style():
            report = effect_report(models, penalty, balance, filters, warnings, simulated)
        run.write(report, seed, simulated)
    table = side_by_side(models).to_string(index=False, float_format="{:.4f}".format)
    lines = ["Simulated data."] * simulated + [*report.headlines, "", table, ""]
    run.show("\n".join([*lines, *(f"Warning: {x}" for x in warnings)]))
