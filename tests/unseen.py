"""Small random models with holes in their panels, and sums over every path that fits those.

Nothing here uses the engine, except `model`, which declares the same to it.
"""

import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import dpsjax
from dpsjax import Parameter

PARAMS = {"a[1]": -0.6, "a[2]": 0.9, "b": 0.5, "tilt": 0.4, "share[2:const]": 0.2}
PARAMS |= {"share[2:x]": -0.5}
Z, W, PERIODS = 3, 2, 4


@dataclass
class World:
    """The states are z, which has two branches; w, which says if choice 0 was last; and h."""

    seed: int
    choices: int = 2
    hidden: int = 1
    horizon: bool = True
    start: bool = False

    def __post_init__(self):
        draw = np.random.default_rng(self.seed)
        self.payoff = draw.normal(size=(self.choices, Z, W, self.hidden))
        self.index = draw.normal(size=(self.choices, Z, self.hidden))
        self.jump = draw.integers(Z, size=(self.choices, 2))
        self.drift = draw.normal(size=(self.choices, self.hidden, self.hidden))
        self.begin = draw.normal(size=(self.hidden, 2))
        self.names = [f"c{c}" for c in range(self.choices)]
        self.states = list(itertools.product(range(Z), range(W), range(self.hidden)))
        self.solved = {}

    def model(self, **changes):
        def h(s):
            return s.h if self.hidden > 1 else 0

        def utility(s, p):
            own = p["a"] * s.tables["payoff"][:, s.z, s.w, h(s)] + p["b"] * s.x * np.arange(
                self.choices
            )
            return own.at[-1].add(jnp.where((s.z == 2) & (s.w == 1), -jnp.inf, 0))

        def moves(s, p):
            def of(c):
                first = jax.nn.sigmoid(p["tilt"] * s.tables["index"][c, s.z, h(s)] + p["a"])
                to = [{"z": (s.z + self.jump[c, k]) % Z, "w": int(c == 0)} for k in (0, 1)]
                return [(first, to[0]), (1 - first, to[1])]

            return {name: of(c) for c, name in enumerate(self.names)}

        def transition(s, p):
            drift = jax.nn.softmax(p["tilt"] * self.drift + s.z * np.eye(self.hidden))
            return dict(zip(self.names, drift, strict=True))

        def initial(s, p):
            return jax.nn.softmax(p["a"] * self.begin[:, 0] + (s.z + s.x) * self.begin[:, 1])

        def mark(s, p):
            mean = p["a"] + h(s) + s.z
            return {x: dpsjax.Normal(mean + c, p["b"]) for c, x in enumerate(self.names)}

        states = {"z": range(Z), "w": range(W)}
        if self.hidden > 1:
            states = {"z": range(Z), "h": dpsjax.Hidden(self.hidden, transition, initial), **states}
        declared = {
            "states": states,
            "choices": self.names,
            "periods": range(PERIODS) if self.horizon else None,
            "covariates": ["x"],
            "utility": utility,
            "moves": moves,
            "outcomes": {"mark": mark},
            "discount": 0.8,
            "types": dpsjax.Types(2, ["x"], first_states=False),
            "tables": {"payoff": self.payoff, "index": self.index},
            "initial": {"period": 0, "z": "z0", "w": 0} if self.start else None,
            "parameters": {
                "a": Parameter([-1, 1], by_type=True),
                "b": Parameter(1, lower=0.05),
                "tilt": Parameter(),
            },
        }
        return dpsjax.Model(**declared | changes)

    def behaviour(self, p, x, k):
        """Choice probabilities [period, state, choice], and moves [state, choice, next state]."""
        key = (*p.values(), x, k)
        if key not in self.solved:
            self.solved[key] = self._solve(p, x, p[f"a[{k + 1}]"])
        return self.solved[key]

    def _solve(self, p, x, a):
        count = len(self.states)
        utility, moves = np.zeros((count, self.choices)), np.zeros((count, self.choices, count))
        for (at, (z, w, h)), c in itertools.product(enumerate(self.states), range(self.choices)):
            barred = c == self.choices - 1 and (z, w) == (2, 1)
            utility[at, c] = -np.inf if barred else a * self.payoff[c, z, w, h] + p["b"] * x * c
            first = 1 / (1 + np.exp(-p["tilt"] * self.index[c, z, h] - a))
            drift = softmax(p["tilt"] * self.drift[c, h] + z * np.eye(self.hidden)[h])
            for (k, chance), then in itertools.product(
                enumerate([first, 1 - first]), range(self.hidden)
            ):
                to = self.states.index(((z + self.jump[c, k]) % Z, int(c == 0), then))
                moves[at, c, to] += chance * drift[then]
        value, policies = np.zeros(count), []
        for _ in range(PERIODS if self.horizon else 170):
            options = utility + 0.8 * moves @ value
            value = logsumexp(options, axis=1)
            policies.append(softmax(options, axis=1))
        return np.array(policies[::-1] if self.horizon else policies[-1:] * PERIODS), moves

    def starts(self, p, x, k, z, w):
        """Each first state's position, with the probability of it and of the type."""
        share = softmax([0, p["share[2:const]"] + p["share[2:x]"] * x])[k]
        hidden = softmax(p[f"a[{k + 1}]"] * self.begin[:, 0] + (z + x) * self.begin[:, 1])
        return [(self.states.index((z, w, h)), share * y) for h, y in enumerate(hidden)]

    def panel(self, people, p=PARAMS):
        draw, rows = np.random.default_rng(self.seed), []
        for who in range(people):
            x, z0 = draw.choice([0.0, 1.5]), draw.integers(Z)
            firsts = [(k, *each) for k in (0, 1) for each in self.starts(p, x, k, z0, 0)]
            k, at, _ = firsts[draw.choice(len(firsts), p=[each[2] for each in firsts])]
            policy, moves = self.behaviour(p, x, k)
            for period in range(PERIODS):
                (z, w, h), c = self.states[at], draw.choice(self.choices, p=policy[period, at])
                mark = draw.normal(p[f"a[{k + 1}]"] + h + z + c, p["b"])
                rows.append((who, period, x, z0, z, w, c, mark))
                at = draw.choice(len(self.states), p=moves[at, c])
        return pd.DataFrame(rows, columns=["who", "period", "x", "z0", "z", "w", "choice", "mark"])

    def with_holes(self, panel):
        """Lost rows, and lost choices, states and marks."""
        draw = np.random.default_rng(self.seed)
        panel = panel[draw.random(len(panel)) > 0.25]
        lost = {"z": 0.25, "w": 0.2, "choice": 0.25, "mark": 0.4}
        return panel.assign(
            **{x: panel[x].mask(draw.random(len(panel)) < y) for x, y in lost.items()}
        )

    def paths(self, p, rows):
        """Every (probability, type, {period: (state, choice)}) that agrees with a person's rows."""
        seen, x = {row.period: row for row in rows.itertuples()}, rows.x.iloc[0]
        whole = rows.dropna(subset=["z", "w"]).sort_values("period")
        if not self.start and whole.empty:
            return []
        first = (
            whole.iloc[0]
            if not self.start
            else pd.Series({"period": 0, "z": rows.z0.iloc[0], "w": 0})
        )
        found = []

        def follow(chance, k, period, at, path):
            (z, w, h), row = self.states[at], seen.get(period)
            if row and (abs(row.z - z) > 0 or abs(row.w - w) > 0):
                return
            policy, moves = self.behaviour(p, x, k)
            for c in range(self.choices):
                if row and abs(row.choice - c) > 0:
                    continue
                so_far, longer = chance * policy[period, at, c], path | {period: (at, c)}
                if row and not np.isnan(row.mark):
                    so_far *= norm.pdf(row.mark, p[f"a[{k + 1}]"] + h + z + c, p["b"])
                if period == max(seen):
                    found.append((so_far, k, longer))
                    continue
                for to in np.flatnonzero(moves[at, c]):
                    follow(so_far * moves[at, c, to], k, period + 1, to, longer)

        for k in (0, 1):
            for at, chance in self.starts(p, x, k, int(first.z), int(first.w)):
                follow(chance, k, int(first.period), at, {})
        return found

    def loglik(self, p, panel):
        """Given the states in each person's first row."""
        total = 0
        for _, rows in panel.groupby("who"):
            if paths := self.paths(p, rows):
                total += np.log(sum(path[0] for path in paths))
            if self.start:
                first = rows.nsmallest(1, "period").assign(choice=np.nan, mark=np.nan)
                total -= np.log(sum(path[0] for path in self.paths(p, first)))
        return total

    def belief(self, p, panel, row):
        """[type, state] at a row, given earlier rows and the row's own states."""
        rows = panel[(panel.who == row.who) & (panel.period <= row.period)]
        now = rows.period == row.period
        found = np.zeros((2, len(self.states)))
        for chance, k, path in self.paths(
            p, rows.assign(choice=rows.choice.mask(now), mark=rows.mark.mask(now))
        ):
            found[k, path[row.period][0]] += chance
        return found / (found.sum() or np.nan)

    def predict(self, p, panel, row):
        policies = np.array([self.behaviour(p, row.x, k)[0][row.period] for k in (0, 1)])
        return np.einsum("ks,ksc->c", self.belief(p, panel, row), policies)
