"""A short first ascent, so that scales measured at a poor start do not bind the search."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy.linalg

from dpsjax.optimise.ascent import maximise
from dpsjax.optimise.convergence import judge
from dpsjax.optimise.criterion import Criterion, Theta
from dpsjax.optimise.objective import Evaluation, Objective
from dpsjax.optimise.ridges import borne_out
from dpsjax.optimise.space import Space, measured_at
from dpsjax.optimise.type_labels import TypeLabels

NEAR_ENOUGH = 0.5  # the gain at which it stops: before anything has run off, and its scores vanish
MOST_ROUNDS, MOST_STRIDES = 20, 40
AGREEING = 5  # the factor within which two rulers give every step the same length
NO_SCORES = 1e-6
FAR = 10  # scales


def piloted(objective: Objective) -> Space:
    """The same space if its start is good. Otherwise one that starts, and is measured, near a
    maximum of the model without types, where no type can have lost its people."""
    criterion, first = objective.criterion, objective.space
    if not first.measured.any():
        return first
    space, height = first, objective(first.point(first.given)).value
    for _ in range(MOST_ROUNDS):
        tied = Objective(criterion, _without_types(space, TypeLabels(criterion.model, space)))
        start = tied(space.point(space.given))
        if not np.isfinite(start.value):
            break
        end = maximise(tied, start, NEAR_ENOUGH, reach=FAR)
        near = space.length(end.point - start.point) < FAR
        end = end if near else _in_strides(tied, end)
        if end.value <= height:
            break
        theta, before = space.theta(end.point), space
        space = replace(measured_at(criterion, first, theta), given=theta)
        if near and _agree(before, space):
            space = space if before is not first else first
            break
        height = end.value + NEAR_ENOUGH
    if space is first:
        return first
    space = _confirmed(Objective(criterion, space), first)
    # The types start as many scales apart as they were declared to.
    declared = first.point(first.given)
    apart = declared - TypeLabels(criterion.model, first).alike(declared)
    apart *= np.sqrt(np.diag(first.ruler) / np.diag(space.ruler))
    apart /= max(1, space.length(apart) / 2)
    start = Objective(criterion, space)(space.within_bounds(space.point(space.given) + apart))
    return replace(space, given=space.theta(start.point)) if np.isfinite(start.value) else space


def measured_again(criterion: Criterion, space: Space, maximum: Theta) -> Space:
    """For refits and profiles, which start at a fit's maximum."""
    space = replace(space, given=maximum)
    if not space.measured.any():
        return space
    there = Objective(criterion, measured_at(criterion, space, maximum))
    cautious = _confirmed(there, space)
    if space.prior or np.array_equal(cautious.ruler, there.space.ruler):
        return cautious
    with suppress(np.linalg.LinAlgError):  # a straight step confirms nothing on a curved ridge
        found = judge(there, there(there.space.point(maximum)))
        if found.converged and borne_out(there, found):
            return there.space
    return cautious


def _in_strides(objective: Objective, at: Evaluation) -> Evaluation:
    """Each parameter in turn, by ever longer steps while they gain.

    Far from a maximum some scales are too small by many powers of ten. A trust region that grew
    to suit them would fling the other parameters away.
    """
    for direction in objective.space.basis.T:
        stride = direction * np.sign(at.gradient @ direction)
        for power in range(MOST_STRIDES):
            trial = objective.anywhere(
                objective.space.within_bounds(at.point + 3.0**power * stride)
            )
            if not trial.value > at.value + NEAR_ENOUGH:
                break
            at = trial
    return at


def _without_types(space: Space, labels: TypeLabels) -> Space:
    if not space.mixture:
        return space
    point, walls = space.point(space.given), space.walls
    shares = np.char.startswith(space.free_names, "share[") & space.about_types
    held = shares | walls.only(walls.exact).involved
    return replace(
        space,
        lower=np.where(held, point, space.lower),
        upper=np.where(held, point, space.upper),
        walls=walls.only(~walls.exact).joined(labels.ties()),
    )


def _agree(old: Space, new: Space) -> bool:
    squares = scipy.linalg.eigvalsh(new.ruler_of(old), new.ruler)
    return bool(squares[0] > AGREEING**-2 and squares[-1] < AGREEING**2)


def _confirmed(objective: Objective, old: Space) -> Space:
    """Scores also vanish where a parameter runs off. So a unit that has grown far longer stands
    only if the objective is quadratic that way; otherwise the old one does."""
    space = objective.space
    squares, axes = scipy.linalg.eigh(space.ruler_of(old), space.ruler)
    grown = np.flatnonzero(squares > AGREEING**2)
    if not len(grown):
        return space
    at, ruler = objective(space.point(space.given)), space.ruler
    information = objective.score_information(at.point)
    for axis, square in zip(axes.T[grown], squares[grown], strict=True):
        curvature = axis @ information @ axis
        if curvature < NO_SCORES * np.diag(information).max():  # as between types that are alike
            continue
        if not objective.curves_evenly(at, axis, curvature, within=1000):
            ruler = ruler + (min(square, 1e10) - 1) * np.outer(
                space.ruler @ axis, space.ruler @ axis
            )
    return replace(space, ruler=ruler)
