"""Step 3: move a reply onto the follower's Pareto set, and certify that it lies there.

Steps on a quadratic model come first, since they cost the fewest evaluations. Where the model is
poor, SQP takes over, helped by hill climbing for the kinks at which SQP jams.
"""

from __future__ import annotations

import numpy as np

from hblemo_sampler._algorithm.box import Array, Mask
from hblemo_sampler._algorithm.certificate import ROUNDING, STEP, Stencil
from hblemo_sampler._algorithm.follower import Evaluate, is_defined
from hblemo_sampler._algorithm.sqp import LEVEL_SLOPE, RHO, Measured, Model

MAX_MODEL_STEPS = 6
MAX_ROUNDS = 4
#: The KKT test's tolerance for a point at which SQP has ended.
LOOSE_KKT_TOLERANCE = 1e-3
LADDER = STEP * 4.0 ** np.arange(10)
BRACKET = np.array([-3.0, -2.0, -1.0, 1.0, 2.0, 3.0])


def local_search(
    evaluate: Evaluate, x: Array, scale: Array, ignored: Mask | None = None
) -> tuple[Stencil, bool]:
    """Search from `x`; give the point reached and whether it is certified."""
    stencil, certified = _search(evaluate, x, scale, ignored)
    if stencil.undefined.any() and len(x) > 1 and is_defined(stencil.f):
        return _search_along_edge(evaluate, stencil, scale)
    if certified and len(scale) == 1:
        stencil = _close_margin(evaluate, stencil)
    return stencil, certified


def _close_margin(evaluate: Evaluate, stencil: Stencil) -> Stencil:
    """Go most of the way to the constraints that SQP has stopped short of."""
    touched = stencil.touched
    if not touched.any() or (stencil.g >= 0).any():
        return stencil
    normals = stencil.derivatives()[0][:, 1:][:, touched].T * stencil.is_central
    move = np.linalg.lstsq(normals, -0.99 * stencil.g[touched], rcond=1e-3)[0]
    if np.abs(move).max() > STEP / 8:
        return stencil
    x = stencil.x + move
    f, g = evaluate(x[None])
    is_better = f[0, 0] < stencil.f[0] and (g <= 0).all()
    return stencil._replace(x=x, f=f[0], g=g[0]) if is_better else stencil


def _search(
    evaluate: Evaluate, x: Array, scale: Array, ignored: Mask | None = None
) -> tuple[Stencil, bool]:
    stencil = Stencil.at(evaluate, x, ignored)
    if not is_defined(stencil.f):
        return stencil, False
    longest = np.inf
    for number in range(MAX_MODEL_STEPS):
        if _is_optimal(stencil, scale):
            return stencil, True
        target, is_hopeless = _model_step(evaluate, stencil, scale)
        if target is None:
            break
        if is_hopeless:
            f, g = evaluate(target[None])
            return stencil._replace(x=target, f=f[0], g=g[0]), False
        length = np.abs(target - stencil.x).max()
        if length == 0 or length > longest:
            break
        longest = length / 3 if number else length
        stencil = Stencil.at(evaluate, target, ignored)
    return _search_by_sqp(evaluate, stencil, scale)


def _is_optimal(stencil: Stencil, scale: Array) -> bool:
    if not stencil.is_feasible() or stencil.descents(scale).any():
        return False
    return stencil.is_stationary(stencil.touched)


def _model_step(evaluate: Evaluate, stencil: Stencil, scale: Array) -> tuple[Array | None, bool]:
    """The optimum of the stencil's quadratic, if borne out; and whether to give up."""
    if not stencil.g.size and (descents := stencil.descents(scale)).any():
        target = _newton_step(stencil, descents)
    else:
        model = Model(stencil, scale)
        target = model.minimise()[0]
        if not stencil.is_feasible() and model.is_beyond_repair(evaluate, target):
            return target, True
        if model.has_predicted(evaluate, target):
            return target, False
    achievement = _achievement(evaluate, target[None], stencil, scale)[0]
    return (target if achievement < (0 if stencil.is_feasible() else np.inf) else None), False


def _newton_step(stencil: Stencil, descents: Mask) -> Array:
    """Move along each descending axis until the first objective would rise again."""
    slopes, bends = stencil.derivatives()
    lengths = np.divide(np.abs(slopes), bends, out=np.ones(bends.shape), where=bends > 0)
    directions = np.where(descents[0], 1.0, -1.0 * descents[1])
    return np.asarray((stencil.x + directions * lengths.min(axis=1)).clip(0.0, 1.0))


def _search_by_sqp(evaluate: Evaluate, stencil: Stencil, scale: Array) -> tuple[Stencil, bool]:
    use_sqp, converged = True, False
    for _ in range(2 * MAX_ROUNDS):
        if _is_optimal(stencil, scale):
            return stencil, True
        descents = stencil.descents(scale) & stencil.is_feasible()
        # Beside an undefined point, SQP would only run into it again and again.
        if descents.any() and (not use_sqp or stencil.undefined.any()):
            before, stencil = (
                stencil,
                Stencil.at(evaluate, _climb(evaluate, stencil, descents, scale)),
            )
            # The descent was a trade-off, whose loss the stencil's step had hidden in rounding.
            is_lost = (np.abs(stencil.f - before.f) <= ROUNDING * np.abs(before.f)).any()
            is_near = np.abs(stencil.x - before.x).max() < 100 * STEP
            if converged and is_lost and is_near and not stencil.active.any():
                return stencil, True
            use_sqp = True
            continue
        x, converged = Measured(evaluate, stencil, scale).minimise()
        moved = np.abs(x - stencil.x).max() > STEP
        if is_defined(evaluate(x[None])[0][0]):
            stencil = Stencil.at(evaluate, x)
        if not stencil.is_feasible():
            if not moved:
                break
        elif (converged or not moved) and _is_level(stencil, scale):
            return stencil, True
        use_sqp = False
    return stencil, _is_optimal(stencil, scale)


def _is_level(stencil: Stencil, scale: Array) -> bool:
    if stencil.descents(scale, LEVEL_SLOPE).any():
        return False
    # On a constraint no single step may be feasible, so the lack of a descent proves nothing.
    return not stencil.active.any() or stencil.is_stationary(
        stencil.active, LOOSE_KKT_TOLERANCE, LEVEL_SLOPE * scale
    )


def _achievement(evaluate: Evaluate, points: Array, start: Stencil, scale: Array) -> Array:
    """Eq. 19, which is 0 at the start; infinite where a point is less feasible."""
    f, g = evaluate(points)
    u = (f - start.f) / scale
    is_feasible = (g <= np.maximum(start.g, 0.0)).all(axis=1) & is_defined(f)
    return np.where(is_feasible, u.max(axis=1) + RHO * u.sum(axis=1), np.inf)


def _climb(evaluate: Evaluate, start: Stencil, descents: Mask, scale: Array) -> Array:
    """Minimise eq. 19 along each descending axis, all at once, then combine the moves."""
    axes = np.flatnonzero(descents.any(axis=0))
    moves, values = np.zeros((2, len(axes)))

    def try_moves(searching: Mask, trials: Array) -> None:
        rows = np.flatnonzero(searching)
        points = np.tile(start.x, (*trials.shape, 1))
        points[np.arange(len(rows)), :, axes[rows]] += trials
        points = points.reshape(-1, len(start.x)).clip(0.0, 1.0)
        found = _achievement(evaluate, points, start, scale).reshape(trials.shape)
        best = np.arange(len(rows)), found.argmin(axis=1)
        moves[rows] = np.where(found[best] < values[rows], trials[best], moves[rows])
        values[rows] = np.minimum(found[best], values[rows])

    try_moves(np.ones(len(axes), bool), np.where(descents[0, axes, None], LADDER, -LADDER))
    spacing = np.abs(moves) / 2
    while (searching := spacing > STEP / 32).any():
        try_moves(searching, moves[searching, None] + spacing[searching, None] * BRACKET)
        spacing /= 4

    # Moves that help alone may overshoot together.
    shares = np.array([[1.0], [0.5], [1 / len(axes)]])
    points = np.tile(start.x, (len(shares) + 1, 1))
    points[:-1, axes] += shares * moves
    points[-1, axes[values.argmin()]] += moves[values.argmin()]
    points = points.clip(0.0, 1.0)
    if len(axes) == 1:
        return np.asarray(points[0])
    return np.asarray(points[_achievement(evaluate, points, start, scale).argmin()])


def _search_along_edge(evaluate: Evaluate, stencil: Stencil, scale: Array) -> tuple[Stencil, bool]:
    """Follow the edge of an undefined region, which has no slope to show where it runs.

    One variable is given up: for any values of the others, bisection puts it on the edge.
    """
    side, axis = np.argwhere(stencil.undefined)[0]
    outside, inside = (1.0, 0.0) if side == 0 else (0.0, 1.0)
    last = [stencil.x[axis]]

    def is_inside(rest: Array, value: float) -> bool:
        return bool(is_defined(evaluate(np.insert(rest, axis, value)[None])[0][0]))

    def on_edge(rest: Array) -> Array:
        near = far = last[0]
        starts_inside, width = is_inside(rest, near), 1e-15
        end = outside if starts_inside else inside
        while far != end and is_inside(rest, far) == starts_inside:
            near, far = far, float(np.clip(end, last[0] - width, last[0] + width))
            width *= 1000
        if is_inside(rest, far) == starts_inside:
            return np.insert(rest, axis, far)
        good, bad = (near, far) if starts_inside else (far, near)
        while abs(good - bad) > 2e-15:
            middle = (good + bad) / 2
            good, bad = (middle, bad) if is_inside(rest, middle) else (good, middle)
        last[0] = good
        return np.insert(rest, axis, good)

    def evaluate_on_edge(rests: Array) -> tuple[Array, Array]:
        return evaluate(np.array([on_edge(rest) for rest in rests]))

    along, certified = _search(evaluate_on_edge, np.delete(stencil.x, axis), scale)
    # The optimum may lie off the edge after all.
    end, is_confirmed = _search(evaluate, on_edge(along.x), scale)
    return end, is_confirmed and (certified or not end.undefined.any())
