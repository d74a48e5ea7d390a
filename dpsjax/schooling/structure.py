"""The dynamic schooling model of Gechter, Samii, Dehejia and Pop-Eleches, section 5.5."""

from typing import Any

import jax
import jax.numpy as jnp

from dpsjax import Model, Types
from dpsjax.schooling.settings import SchoolingSettings
from dpsjax.settings import plain_errors
from evaluation.expressions import Expression


class Structure:
    """Each year a child goes to school or works."""

    def __init__(self, **settings: Any) -> None:
        with plain_errors("SchoolingModel"):
            self.settings = SchoolingSettings(**settings)
        self.own_terms = {name: Expression(text) for name, text in self.settings.terms.items()}

    def terms(self, s: Any) -> list[tuple[str, Any]]:
        """The linear terms in the utility of school, by the name of each one's coefficient."""
        c = self.settings
        years, grade, boy = s[c.age] - c.first_age, s[c.grade], s[c.male]
        behind, secondary = years - grade, grade >= c.primary_grades
        return [
            ("age[boys]", years * boy),
            ("age[girls]", years * (1 - boy)),
            *((f"taste[{x}]", s[x]) for x in c.taste),
            ("behind[1]", behind == 1),
            ("behind[2]", behind == 2),
            ("behind[3+]", behind >= 3),
            *((f"primary[{x}]", ~secondary * s[x]) for x in c.primary_cost),
            ("secondary[boys]", secondary * boy),
            ("secondary[girls]", secondary * (1 - boy)),
            *((f"secondary[{x}]", secondary * s[x]) for x in c.secondary_cost),
            *((name, term(s)) for name, term in self.own_terms.items()),
        ]

    def utility(self, s: Any, p: Any) -> dict[str, Any]:
        c, tables = self.settings, s.tables
        for_girl, for_boy = tables["grant"][:, s[c.age] - c.first_age, s[c.grade]]
        if_untreated, if_treated = tables["entitled"]
        entitled = jnp.where(s[c.treatment] if c.treatment else 0, if_treated, if_untreated)
        grant = entitled * jnp.where(s[c.male], for_boy, for_girl)
        offer = jnp.exp(s[c.wage.log_level] + tables["wage_age_slope"] * s[c.age])
        tastes = sum(p[name] * term for name, term in self.terms(s))
        return {
            "work": p["wage"] * offer,
            "school": p["grant_ratio"] * p["wage"] * grant + tastes + p["type"],
        }

    def moves(self, s: Any, p: Any) -> dict[str, Any]:
        c = self.settings
        passing = s.tables["pass_rate"][s[c.age] - c.first_age, s[c.grade]]
        promoted = {c.grade: jnp.minimum(s[c.grade] + 1, c.last_grade)}
        return {"work": {}, "school": [(passing, promoted), (1 - passing, {})]}

    def terminal(self, s: Any, p: Any) -> Any:
        grade = s[self.settings.grade]
        diploma = p["terminal[secondary]"] * (grade >= self.settings.secondary_grades)
        return p["terminal[scale]"] * jax.nn.sigmoid(p["terminal[slope]"] * grade) + diploma

    @property
    def covariates(self) -> list[str]:
        c = self.settings
        named = [
            c.male,
            c.wage.log_level,
            c.treatment,
            *c.taste,
            *c.primary_cost,
            *c.secondary_cost,
        ]
        named += [name for term in self.own_terms.values() for name in term.names]
        return [name for name in dict.fromkeys(named) if name and name not in (c.age, c.grade)]

    def with_inputs(self, parameters: Any, tables: Any) -> Model:
        c = self.settings
        return Model(
            period=c.age,
            periods=c.ages,
            states={c.grade: c.grades},
            choices=["work", "school"],
            covariates=self.covariates,
            types=Types(c.types, shares=c.type_shares or (), first_states=False),
            utility=self.utility,
            moves=self.moves,
            terminal=self.terminal,
            discount=c.discount,
            parameters=parameters,
            tables=tables,
        )
