"""The wage equation's table, for every report that has one."""

from typing import Any

from dpsjax.report.tables import Table


def wage_equation(settings: Any, title: str, stem: str = "") -> list[Table]:
    if not (equation := settings.wage and settings.wage.equation):
        return []
    note = f"Log earnings of {equation.earners:,} earners, by the lasso. Other terms are zero."
    return [Table(f"{stem}wages", f"{title}the wage equation", equation.table(), note, folded=True)]
