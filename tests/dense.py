"""Random models given by whole arrays, and their solution by brute force in NumPy."""

import itertools
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

import dpsjax
from dpsjax import Parameter

PARAMS = {"a[1]": -0.5, "a[2]": 0.8, "b": 0.4, "tilt": 0.3, "discount": 0.85, "scale": 1.3}
PARAMS |= {"share[2:const]": 0.2, "share[2:x]": -0.4}
TYPES = [0, 1]


@dataclass
class Dense:
    """Choice c has `counts[c]` branches. The last choice is unavailable in state 0."""

    counts: list
    states: int
    horizon: int | None

    def __post_init__(self):
        generator, shape = np.random.default_rng(0), (len(self.counts), self.states)
        self.choices = [f"c{c}" for c in range(len(self.counts))]
        self.payoff, self.loading = generator.normal(size=shape), generator.normal(size=shape[0])
        self.index = generator.normal(size=(*shape, max(self.counts)))
        self.jump = generator.integers(self.states, size=(shape[0], max(self.counts)))

    def model(self, form="loops"):
        last, size = len(self.counts) - 1, self.states

        def utility(s, p):
            blocked = jnp.where(s.z == 0, -jnp.inf, 0)
            if form != "loops":
                own = p["a"] * s.tables["payoff"][:, s.z] + p["b"] * s.x * self.loading
                return own.at[last].add(blocked)
            own = {
                name: p["a"] * s.tables["payoff"][c][s.z] + p["b"] * s.x * self.loading[c]
                for c, name in enumerate(self.choices)
            }
            return own | {self.choices[last]: own[self.choices[last]] + blocked}

        def of_choice(s, p, c):
            count = self.counts[c]
            if form != "loops":
                weights = jnp.exp(p["tilt"] * s.tables["index"][c, s.z, :count])
                return [(weights / weights.sum(), {"z": (s.z + self.jump[c, :count]) % size})]
            weights = [jnp.exp(p["tilt"] * s.tables["index"][c, s.z, k]) for k in range(count)]
            whole = sum(weights)
            return [
                (x / whole, {"z": (s.z + self.jump[c, k]) % size}) for k, x in enumerate(weights)
            ]

        def moves(s, p):
            if form != "tables":
                return {name: of_choice(s, p, c) for c, name in enumerate(self.choices)}
            weights = jnp.exp(p["tilt"] * s.tables["index"][:, s.z])
            return [(weights / weights.sum(1, keepdims=True), {"z": (s.z + self.jump) % size})]

        def wage(s, p):
            return {
                x: dpsjax.Normal(p["b"] * c + s.z, 1.0) for c, x in enumerate(self.choices) if c % 2
            }

        return dpsjax.Model(
            states={"z": range(size)},
            choices=self.choices,
            periods=self.horizon and range(self.horizon),
            covariates=["x"],
            utility=utility,
            moves=moves,
            terminal=self.horizon and (lambda s, p: p["b"] * s.z),
            outcomes={"wage": wage},
            discount="discount",
            shock_scale="scale",
            types=dpsjax.Types(2, ["x"], first_states=False),
            tables={"payoff": self.payoff, "index": self.index},
            parameters={
                "a": Parameter([-1, 1], by_type=True),
                "b": Parameter(),
                "tilt": Parameter(),
                "discount": Parameter(0.8, lower=0, upper=0.99),
                "scale": Parameter(1, lower=0.1),
            },
        )

    def rows(self):
        cells = itertools.product(range(self.horizon or 1), range(self.states), [0.0, 1.5])
        return pd.DataFrame(cells, columns=["period", "z", "x"])

    def transitions(self, p):
        """[choice, state, next state]."""
        found = np.zeros((len(self.counts), self.states, self.states))
        for (c, count), z in itertools.product(enumerate(self.counts), range(self.states)):
            chances = softmax(p["tilt"] * self.index[c, z, :count])
            np.add.at(found[c, z], (z + self.jump[c, :count]) % self.states, chances)
        return found

    def options(self, p, x, k):
        """Each choice's value: [period, choice, state]."""
        utility = p[f"a[{k + 1}]"] * self.payoff + p["b"] * x * self.loading[:, None]
        utility[-1, 0] = -np.inf
        value, moves, found = p["b"] * np.arange(self.states), self.transitions(p), []
        for _ in range(self.horizon or 300):
            found.append(utility + p["discount"] * moves @ value)
            value = p["scale"] * logsumexp(found[-1] / p["scale"], axis=0)
        return np.array(found[::-1] if self.horizon else found[-1:])

    def policy(self, p, x, k):
        return softmax(self.options(p, x, k) / p["scale"], axis=1)

    def shares(self, p, x):
        return softmax([0, p["share[2:const]"] + p["share[2:x]"] * x])

    def loglik(self, p, panel):
        """With the moves and the wages."""
        moves, total = self.transitions(p), 0
        policies = {x: np.array([self.policy(p, x, k) for k in TYPES]) for x in panel.x.unique()}
        for _, rows in panel.groupby("who"):
            x, z, c = rows.x.iloc[0], rows.z.to_numpy(), rows.choice.to_numpy()
            chosen = policies[x][:, rows.period * bool(self.horizon), c, z].prod(axis=1)
            misses = (rows.wage - p["b"] * c - z).dropna()
            total += np.log(self.shares(p, x) @ chosen) + np.log(moves[c[:-1], z[:-1], z[1:]]).sum()
            total -= np.sum(misses**2 + np.log(2 * np.pi)) / 2
        return total

    def paths(self, p, x, z, periods):
        """The mass at each [period, choice, state], from one first state; and at each final one."""
        masses, moves = [], self.transitions(p)
        here = self.shares(p, x)[:, None] * np.eye(self.states)[z]
        policy = np.array([self.policy(p, x, k) for k in TYPES])
        for period in range(periods):
            chosen = here[:, None] * policy[:, period * bool(self.horizon)]
            masses.append(chosen.sum(axis=0))
            here = np.einsum("kcz,czn->kn", chosen, moves)
        return np.array(masses), here.sum(axis=0)
