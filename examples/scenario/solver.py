"""Local search for the travelling salesman problem. Prints the length of the best tour found.

Usage: solver.py INSTANCE SEED [--name value ...], where INSTANCE has one city a line, as "x y".
"""

import math
import random
import sys

N_MOVES = 6000

Matrix = list[list[float]]


def first_tour(distance: Matrix, greed: str, rng: random.Random) -> list[int]:
    """From each city, go on to one of the nearest; the less greed, the more of them qualify."""
    choice = {"none": len(distance), "some": 3, "full": 1}[greed]
    tour, left = [0], list(range(1, len(distance)))
    while left:
        left.sort(key=distance[tour[-1]].__getitem__)
        tour.append(left.pop(rng.randrange(min(choice, len(left)))))
    return tour


def search(distance: Matrix, options: dict[str, str], rng: random.Random) -> float:
    """2-opt moves that join a city to one of its neighbours."""
    n = len(distance)
    reach = int(options["neighbours"])
    near = [sorted(range(n), key=row.__getitem__)[1 : reach + 1] for row in distance]
    tour = first_tour(distance, options["greed"], rng)
    best = length = sum(distance[tour[i - 1]][tour[i]] for i in range(n))

    # The tolerance for a longer tour is in units of an average edge, and falls geometrically.
    tolerance = float(options.get("tolerance", 0)) * length / n
    decay = float(options.get("cooling", 1)) ** (1 / N_MOVES)
    anneal = options["accept"] == "anneal"
    for _ in range(N_MOVES):
        i = int(rng.random() * n)
        j = tour.index(near[tour[i]][int(rng.random() * reach)])
        if j < i:
            i, j = j, i
        a, b, c, d = tour[i], tour[i + 1], tour[j], tour[(j + 1) % n]
        change = distance[a][c] + distance[b][d] - distance[a][b] - distance[c][d]
        if change < (-tolerance * math.log(1 - rng.random()) if anneal else tolerance):
            tour[i + 1 : j + 1] = tour[j:i:-1]
            length += change
            best = min(best, length)
        tolerance *= decay
    return best


def main(path: str, seed: str, *words: str) -> None:
    with open(path) as file:
        cities = [[float(x) for x in line.split()] for line in file]
    distance = [[math.dist(a, b) for b in cities] for a in cities]
    options = {words[i].removeprefix("--"): words[i + 1] for i in range(0, len(words), 2)}
    print(f"{search(distance, options, random.Random(int(seed))):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
