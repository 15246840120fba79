"""Draws digits as a pen might: a few strokes each, bent and slanted at random."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

Stroke = list[tuple[float, float]]


def arc(x: float, y: float, width: float, height: float, start: float, end: float) -> Stroke:
    """Part of an ellipse. Angles are degrees, clockwise from three o'clock."""
    angles = np.radians(np.linspace(start, end, 14))
    return [(x + width * np.cos(angle), y + height * np.sin(angle)) for angle in angles]


# The ways to write each digit, as strokes in a unit square with y pointing down.
FORMS: list[list[list[Stroke]]] = [
    [[arc(0.5, 0.5, 0.32, 0.5, -90, 270)]],
    [
        [[(0.5, 0), (0.5, 1)]],
        [[(0.3, 0.25), (0.55, 0), (0.55, 1)]],
        [[(0.3, 0.2), (0.5, 0), (0.5, 1)], [(0.25, 1), (0.75, 1)]],
    ],
    [[[*arc(0.5, 0.26, 0.3, 0.26, 190, 400), (0.18, 1), (0.85, 1)]]],
    [
        [arc(0.47, 0.24, 0.28, 0.24, 200, 450) + arc(0.47, 0.74, 0.33, 0.26, -90, 160)],
        [[(0.2, 0), (0.78, 0), *arc(0.47, 0.7, 0.33, 0.3, -100, 155)]],
    ],
    [
        [[(0.68, 1), (0.68, 0), (0.12, 0.7), (0.9, 0.7)]],
        [[(0.28, 0), (0.17, 0.6), (0.85, 0.6)], [(0.7, 0.1), (0.68, 1)]],
    ],
    [[[(0.78, 0), (0.28, 0), *arc(0.47, 0.69, 0.34, 0.31, -130, 150)]]],
    [[arc(0.62, 0.65, 0.43, 0.65, -75, -180) + arc(0.5, 0.71, 0.31, 0.29, 180, -180)]],
    [
        [[(0.15, 0), (0.83, 0), (0.4, 1)]],
        [[(0.15, 0), (0.83, 0), (0.4, 1)], [(0.35, 0.52), (0.85, 0.52)]],
    ],
    [[arc(0.5, 0.23, 0.26, 0.23, 90, 450), arc(0.5, 0.73, 0.31, 0.27, -90, 270)]],
    [
        [arc(0.5, 0.29, 0.31, 0.29, 360, 0) + arc(0.38, 0.35, 0.43, 0.65, 0, 105)],
        [[*arc(0.5, 0.26, 0.28, 0.26, 360, 0), (0.7, 1)]],
    ],
]


def bend(stroke: Stroke, matrix: NDArray[np.float64], waves: NDArray[np.float64]) -> NDArray[np.float64]:
    """The stroke's points about the origin, after a smooth wobble and a linear map."""
    points = np.array(stroke) - 0.5
    wobble = 0.05 * np.sin(points @ waves[:2] + waves[2])
    return np.asarray((points + wobble) @ matrix)


def draw(digit: int, side: int, rng: np.random.Generator) -> Image.Image:
    """A grey picture of the digit, dark on light or light on dark."""
    canvas = 4 * side  # Drawn large and then reduced, for smooth edges.
    paper, ink = rng.permutation([rng.integers(0, 70), rng.integers(170, 256)]).tolist()
    picture = Image.new("L", (canvas, canvas), paper)
    pen = ImageDraw.Draw(picture)
    matrix = rng.uniform([[0.7, -0.2], [-0.35, 0.9]], [[1.2, 0.2], [0.25, 1.1]]) * rng.uniform(0.5, 0.8)
    waves = rng.uniform(-5, 5, (3, 2))
    centre = rng.uniform(0.41, 0.59, 2)
    width = round(canvas * rng.uniform(0.04, 0.13))
    forms = FORMS[digit]
    for stroke in forms[rng.integers(len(forms))]:
        points = (bend(stroke, matrix, waves) + centre) * canvas
        pen.line(points.ravel().tolist(), fill=ink, width=width, joint="curve")
    return picture.reduce(4)


def samples(count: int, side: int, rng: np.random.Generator) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Noisy pictures as [count, side, side, 1], and their digits."""
    digits = rng.integers(0, 10, count)
    pictures = np.stack([np.asarray(draw(digit, side, rng)) for digit in digits])[..., None]
    noise = rng.normal(size=pictures.shape) * rng.uniform(0, 10, (count, 1, 1, 1))
    return np.clip(pictures + noise, 0, 255).astype(np.uint8), digits
