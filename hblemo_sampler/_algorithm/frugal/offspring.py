"""How the frugal variant breeds `y` and a guess at its reply together."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from hblemo_sampler._algorithm.box import Array, Box, Indices, Mask
from hblemo_sampler._algorithm.frugal.leader_model import LeaderModel
from hblemo_sampler._algorithm.members import Members, Outcome
from hblemo_sampler._algorithm.ranking import dominates, tournament
from hblemo_sampler._algorithm.variation import crossover, mix_choices

#: The shares of line moves, differential moves, crossovers and steps along one or two axes.
SHARES = (0.15, 0.35, 0.15, 0.35)
#: The steps are log-uniform between these shares of the variable's range.
MIN_STEP, MAX_STEP = 1e-3, 0.5
PAIRED_SHARE = 0.3
#: With one objective, the shares of children at round numbers, and at those or a model's optimum.
ROUNDED_SHARE, MODELLED_SHARE = 0.04, 0.35
#: The share of children that are moved inside, or onto, the leader's predicted constraints.
STEERED_SHARE = 0.5
#: With several objectives, the share of children that are a wide step from a promising but
#: infeasible point, and the least such step.
INFEASIBLE_SHARE, WIDE_STEP = 0.08, 0.1
#: A variable that strays less than this from the fit of `x` on `y` is none of the leader's choice.
DICTATED = 1e-5


class ReplyModel(NamedTuple):
    """How replies follow `y`, to first order, and how freely each `x` varies besides."""

    box: Box
    slopes: Array
    freedom: Array

    @classmethod
    def fit(cls, box: Box, y: Array, x: Array) -> ReplyModel:
        features = box.embed(y)
        features = features - features.mean(axis=0)
        x = x - x.mean(axis=0)
        slopes = np.zeros((features.shape[1], x.shape[1]))
        if len(y) > features.shape[1] + 1:
            slopes = np.linalg.lstsq(features, x, rcond=1e-6)[0]
        return cls(box, slopes, (x - features @ slopes).std(axis=0))

    def trend(self, y: Array) -> Array:
        return self.box.embed(y) @ self.slopes

    def carry(self, x: Array, source: Array, target: Array) -> Array:
        """Predict what replies to `source` become at `target`."""
        return (x + self.trend(target) - self.trend(source)).clip(0.0, 1.0)


class Child(NamedTuple):
    y: Array
    x: Array
    #: The parent's `y`, and its reply carried to this `y`.
    parent: Array
    inherited: Array
    #: Whether `y` is a round number, at which the follower may well be indifferent.
    is_special: bool = False


class Breeder:
    """Varies `y` and the part of `x` that `y` does not explain, so that `x` keeps up with `y`."""

    def __init__(self, box: Box, no_members: Members) -> None:
        self._box = box
        #: The latest certified outcomes.
        self.recent = no_members
        n_features, n_lower = box.embed(np.zeros(box.size)).size, no_members.x.shape[1]
        self.model = ReplyModel(box, np.zeros((n_features, n_lower)), np.ones(n_lower))
        self._constraints: dict[int, Mapping[str, float]] = {}

    def note(self, certified: Members) -> None:
        self.recent = self.recent.join(certified).take(slice(-200 - 10 * self._box.size, None))
        if self.recent.size > 1:
            self.model = ReplyModel.fit(self._box, self.recent.y, self.recent.x)

    def note_constraints(self, outcome: Outcome) -> None:
        if outcome.constraints:
            self._constraints[outcome.number] = outcome.constraints

    def withdraw(self, numbers: Collection[int]) -> None:
        self.recent = self.recent.without(numbers)

    def predict(self, y: Array) -> Array:
        """The reply to `y` of a follower that has only one, by a plane through the nearest."""
        if not self.recent.size:
            return np.full(self.recent.x.shape[1], 0.5)
        distances = self._box.distances(self.recent.y, y)
        rows = distances.argsort()[: 2 * self._box.size + 1]
        features, x = self._box.embed(self.recent.y[rows]), self.recent.x[rows]
        weights = 1 / (distances[rows, None] + 1e-9)
        slopes = np.linalg.lstsq(weights * (features - features[0]), weights * (x - x[0]), 1e-6)[0]
        move = (self._box.embed(y) - features[0]) @ slopes
        # A vast move comes from a jump between the neighbours, or from their rounding errors.
        return np.asarray(x[0] + move * (np.abs(move).max(initial=0.0) < 1)).clip(0.0, 1.0)

    def independent(self) -> Mask:
        """The lower variables that are no linear function of `y` and of those before them."""
        return np.asarray(np.diag(self._dependence()[-self.recent.x.shape[1] :]) == 1)

    def _dependence(self) -> Array:
        """Turns a move in `y` and the independent lower variables into one in all of `x`.

        The follower may leave only a line or a plane of several variables to the leader. Each of
        them then varies, but a model of them all would have no data across that plane.
        """
        n_upper, points = self._box.size, np.hstack([self.recent.y, self.recent.x])
        dependence = np.eye(points.shape[1])[:, n_upper:]
        if self.recent.size > points.shape[1] + 2:
            points, basis = points - points.mean(axis=0), list(range(n_upper))
            for column, x in enumerate(points.T[n_upper:]):
                fit = np.linalg.lstsq(points[:, basis], x, rcond=1e-6)[0]
                if (x - points[:, basis] @ fit).std() > DICTATED:
                    basis.append(n_upper + column)
                else:
                    dependence[:, column] = 0.0
                    dependence[basis, column] = fit
        return dependence

    def breed(
        self,
        archive: Members,
        population: Members,
        has_choice: bool,
        count: int,
        rng: np.random.Generator,
    ) -> list[Child]:
        """`has_choice` says whether the follower leaves the leader any say in `x`."""
        box, model, pool = self._box, self.model, archive.join(population)
        is_free = (model.freedom > DICTATED) & has_choice
        model = model._replace(freedom=model.freedom * is_free)
        genes = self._genes(pool)
        parents, mates = _select(archive.size, population.size, (2, count), rng)
        near, other_near = _neighbours(pool.values, parents, rng)
        base = genes[parents]

        line = base + rng.uniform(-0.7, 0.7, (count, 1)) * (genes[near] - base)
        others = archive.size + rng.integers(population.size, size=count)
        is_local = rng.random((count, 1)) < 0.5
        difference = np.where(
            is_local, genes[near] - genes[other_near], genes[mates] - genes[others]
        )
        differential = base + rng.uniform(0.2, 1.0, (count, 1)) * difference
        crossed = crossover(base, genes[mates], rng)
        stepped = base + _axis_steps(model, count, MIN_STEP, rng)
        operator = rng.choice(len(SHARES), size=(count, 1), p=SHARES)
        children = np.choose(operator, [line, differential, crossed, stepped])
        children[:, : box.size] = mix_choices(
            box, children[:, : box.size], pool.y[parents], pool.y[mates], rng
        )
        if (promising := self._promising_infeasible(pool)).size:
            rows = np.flatnonzero(rng.random(count) < INFEASIBLE_SHARE)
            parents[rows] = pool.size + rng.integers(promising.size, size=len(rows))
            pool = pool.join(promising)
            steps = _axis_steps(model, len(rows), WIDE_STEP, rng)
            children[rows] = self._genes(pool.take(parents[rows])) + steps
        is_special = np.zeros(count, dtype=bool)
        if pool.values.shape[1] == 1 or self._constraints:
            is_special = self._guide(children, parents, pool, is_free, rng)
        if self.recent.size > box.size + 5:
            # What `y` dictates is best left to the fit, which averages the replies' errors away.
            is_dictated = np.append(np.zeros(box.size, bool), self.model.freedom <= DICTATED)
            children[:, is_dictated] = self._genes(self.recent).mean(axis=0)[is_dictated]

        y = box.snap(children[:, : box.size])
        x = (children[:, box.size :] + model.trend(y)).clip(0.0, 1.0)
        inherited = model.carry(pool.x[parents], pool.y[parents], y)
        return list(map(Child, y, x, pool.y[parents], inherited, is_special))

    def _promising_infeasible(self, pool: Members) -> Members:
        """Recent points that would widen the front but for the leader's constraints.

        More of the front may lie behind them, where a step from a feasible point seldom gets.
        """
        infeasible = self.recent.take(self.recent.violation > 0)
        if pool.values.shape[1] == 1 or not infeasible.size:
            return infeasible.take(slice(0))
        feasible = pool.values[pool.violation <= 0]
        is_dominated = dominates(feasible[:, None], infeasible.values).any(axis=0)
        return infeasible.take(np.flatnonzero(~is_dominated))

    def _genes(self, members: Members) -> Array:
        return np.concatenate([members.y, members.x - self.model.trend(members.y)], axis=1)

    def _guide(
        self,
        children: Array,
        parents: Indices,
        pool: Members,
        is_free: Mask,
        rng: np.random.Generator,
    ) -> Mask:
        """Change some children by what is known of the leader; say which got round numbers."""
        box, n_upper = self._box, self._box.size
        known = pool.take(pool.certified).join(self.recent)
        known = known.take(np.unique(known.number, return_index=True)[1])
        is_single = pool.values.shape[1] == 1 and known.size > 0
        dependence = None
        if is_single and is_free.any():
            dependence, is_free = self._dependence(), is_free & self.independent()
        # The model works on `x` itself, whose bounds and constraints do not move with `y`.
        columns = np.append(np.ones(n_upper, dtype=bool), is_free)
        points = np.hstack([pool.y, pool.x])
        leader = LeaderModel(
            np.hstack([known.y, known.x])[:, columns],
            known.values,
            self._constraint_table(known.number),
            np.append(box.continuous, is_free)[columns],
        )
        # The model cannot move discrete variables, so it gets fewer children where they abound.
        n_movable = box.continuous.sum() + is_free.sum()
        share = n_movable / max(n_movable + box.discrete.sum(), 1)
        is_special = np.zeros(len(children), dtype=bool)
        for row, draw in enumerate(rng.random(len(children))):
            y = children[row, :n_upper]
            point = np.append(y, (children[row, n_upper:] + self.model.trend(y)).clip(0.0, 1.0))
            if is_single and draw < ROUNDED_SHARE * share:
                point = points[parents[row]].copy()
                point[:n_upper] = box.rounded(point[:n_upper], int(rng.random() < 0.3))
                is_special[row] = True
            elif is_single and draw < MODELLED_SHARE * share and leader.can_move:
                parent = 0 if rng.random() < 0.6 else parents[row]
                if (better := leader.improve(points[parent, columns], rng)) is None:
                    continue
                point, parents[row] = points[parent].copy(), parent
                point[columns] = better
                if dependence is not None:
                    point[n_upper:] = (
                        points[parent, n_upper:] + (point - points[parent]) @ dependence
                    )
            elif leader.can_steer and draw > 1 - STEERED_SHARE:
                point[columns] = leader.steer(point[columns], points[parents[row], columns], rng)
            else:
                continue
            y = box.snap(point[:n_upper])
            children[row] = np.append(y, point[n_upper:] - self.model.trend(y))
        return is_special

    def _constraint_table(self, numbers: Indices) -> Array:
        """One column for each name; infinite where a trial lacks it."""
        rows = [self._constraints.get(number, {}) for number in numbers.tolist()]
        names = sorted(set().union(*rows))
        table = [[row.get(name, -np.inf) for name in names] for row in rows]
        return np.array(table).reshape(len(rows), len(names))


def _select(
    n_archive: int, n_population: int, size: tuple[int, int], rng: np.random.Generator
) -> Indices:
    """Rows of the archive followed by the population, each sorted best first."""
    from_archive = rng.random(size) * (n_archive + n_population) < n_archive
    in_population = n_archive + tournament(n_population, size, rng)
    # The least crowded members border the gaps and the ends of the front.
    in_archive = (rng.random(size) ** 3 * n_archive).astype(np.intp)
    return np.where(from_archive, in_archive, in_population)


def _neighbours(values: Array, rows: Indices, rng: np.random.Generator) -> Indices:
    """Two members for each row that lie near it in the leader's objectives, at every scale."""
    low, high = np.quantile(values, [0.1, 0.9], axis=0)
    scaled = values / np.where(high > low, high - low, 1.0)
    distances = np.abs(scaled[rows, None] - scaled).sum(axis=2)
    distances[distances == 0] = np.inf
    places = (len(values) ** rng.random((len(rows), 2))).astype(np.intp) - 1
    return np.take_along_axis(distances.argsort(axis=1), places, axis=1).T


def _axis_steps(model: ReplyModel, count: int, least: float, rng: np.random.Generator) -> Array:
    # A step in an `x` that the follower dictates would only be undone by local search.
    freedom = np.sqrt(model.freedom / max(model.freedom.max(initial=0.0), 1e-300))
    weights = np.concatenate([np.ones(model.box.size), np.maximum(freedom, 0.01)])
    steps = np.zeros((count, len(weights)))
    if len(weights):
        axes, second = rng.choice(len(weights), size=(2, count), p=weights / weights.sum())
        smallest = np.concatenate([model.box.cell, np.zeros(len(freedom))]).clip(least)[axes]
        sizes = smallest * (np.maximum(MAX_STEP, smallest) / smallest) ** rng.random(count)
        # No single variable can follow a slanting boundary of the leader's feasible region.
        is_paired = rng.random(count) < PAIRED_SHARE
        steps[np.arange(count), second] = is_paired * sizes * rng.standard_normal(count)
        steps[np.arange(count), axes] = sizes * rng.choice([-1.0, 1.0], size=count)
    return steps
