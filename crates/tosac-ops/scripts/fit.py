"""Fits the polynomials of tosac-ops and writes src/math/coefficients.rs.

    python crates/tosac-ops/scripts/fit.py      # needs numpy, mpmath and rustfmt

Each fit minimises the largest weighted error. Coefficients are rounded to f32 one at a time, lowest
first, and the rest are fitted again, so that later ones make up for the rounding of earlier ones.
"""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np
from numpy.typing import NDArray

mp.mp.prec = 320
Function = Callable[[Any], Any]
Vector = NDArray[np.float64]
POINTS = 400
FIRST_HUGE_EXPONENT = 16
MILLS_END = 13.26


@dataclass
class Fit:
    """`function` on `low..high`. The error is taken relative to `scale`, by default the function itself."""

    name: str
    meaning: str
    function: Function
    low: float
    high: float
    degree: int
    scale: Function | None = None


def of_square(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def of_inverse(function: Function) -> Function:
    return lambda t: function(1 / t)


def shifted(function: Function, centre: float) -> Function:
    return lambda u: function(u + centre)


def odd_tail(name: str, function: Function, high: float, degree: int) -> Fit:
    """The P of `f(x) = x + x^3 P(x^2)`."""
    tail = of_square(lambda x: (function(x) - x) / x**3)
    scale = of_square(lambda x: function(x) / x**3)
    return Fit(name, f"{name.lower()}(x) = x + x^3 P(x^2)", tail, 0, high**2, degree, scale)


def log_in_base(base: int) -> Fit:
    meaning = f"log{base}(1 + f) = f P(f)"
    return Fit(f"LOG{base}", meaning, lambda f: mp.log(1 + f, base) / f, -0.2929, 0.4143, 8)


def bessel_far(order: int) -> Fit:
    scaled = of_inverse(lambda x: mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x))
    return Fit(f"I{order}_FAR", f"i{order}(x) = exp(x) / sqrt(x) P(1 / x)", scaled, 1 / 100, 1 / 6, 5)


def erfinv_ratio(w: Any) -> Any:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def mills(x: Any) -> Any:
    return mp.ncdf(-x) * mp.exp(x**2 / 2)


def mills_fits() -> list[Fit]:
    """A quotient of polynomials. Each round of the search for its divisor weighs by the one before."""
    x = np.linspace(0, MILLS_END**0.5, POINTS) ** 2
    values, powers = np.array([float(mills(mp.mpf(it))) for it in x]), np.vander(x, 5, increasing=True)
    basis, divisor = np.hstack([powers[:, :4], -values[:, None] * powers[:, 1:]]), np.eye(5)[0]
    for _ in range(8):
        scale = values * (powers @ divisor) * (1 + x**2)
        divisor[1:] = minimax(basis / scale[:, None], values / scale)[4:]

    def below(x: Any) -> Any:
        return mp.polyval([float(np.float32(it)) for it in divisor[::-1]], x)

    def above(x: Any) -> Any:
        return mills(x) * below(x)

    meaning = "P(X < -x) = exp(-x^2 / 2) P(x) / MILLS_BELOW(x)"
    return [
        Fit("MILLS_ABOVE", meaning, above, 0, MILLS_END, 3, lambda x: above(x) * (1 + x**2)),
        Fit("MILLS_BELOW", "MILLS_BELOW(x) = P(x)", below, 0, MILLS_END, 4),
    ]


def fits() -> list[Fit]:
    half_ln2 = 0.3468
    digamma_root = mp.findroot(mp.digamma, 1.46)
    return [
        Fit(
            "EXP",
            "exp(r) = 1 + r + r^2 P(r)",
            lambda r: (mp.expm1(r) - r) / r**2,
            -half_ln2,
            half_ln2,
            4,
            lambda r: mp.expm1(r) / r**2,
        ),
        Fit(
            "LOG",
            "log(1 + f) = f + f^2 P(f)",
            lambda f: (mp.log1p(f) - f) / f**2,
            -0.2929,
            0.4143,
            7,
            lambda f: mp.log1p(f) / f**2,
        ),
        Fit("LOG1P_UNIT", "log(1 + e) = e P(e)", lambda e: mp.log1p(e) / e, 0, 1, 8),
        log_in_base(2),
        log_in_base(10),
        Fit(
            "LOG2_WIDE",
            "log2((1 + s) / (1 - s)) = s (2 / ln(2) + s^2 P(s^2))",
            of_square(lambda s: 2 * (mp.atanh(s) - s) / mp.ln2 / s**3),
            0,
            0.1716**2,
            3,
            of_square(lambda s: 2 * mp.atanh(s) / mp.ln2 / s**3),
        ),
        Fit(
            "CBRT",
            "(1 + e)^(-2/3) = 1 + e P(e)",
            lambda e: (mp.cbrt(1 + e) ** -2 - 1) / e,
            -0.105,
            0.105,
            5,
            lambda e: 1 / e,
        ),
        odd_tail("SIN", mp.sin, 0.8, 2),
        Fit(
            "COS",
            "cos(x) = 1 + x^2 P(x^2)",
            of_square(lambda x: (mp.cos(x) - 1) / x**2),
            0,
            0.64,
            3,
            of_square(lambda x: mp.cos(x) / x**2),
        ),
        odd_tail("TAN", mp.tan, 0.8, 5),
        odd_tail("ASIN", mp.asin, 0.5, 4),
        odd_tail("ATAN", mp.atan, 1, 7),
        odd_tail("SINH", mp.sinh, 1, 2),
        Fit("TANHSHRINK", "x - tanh(x) = x^3 P(x^2)", of_square(lambda x: (x - mp.tanh(x)) / x**3), 0, 1, 7),
        Fit("SIN_PI", "sin(pi x) / pi = x P(x^2)", of_square(mp.sincpi), 0, 0.25, 4),
        Fit(
            "ERF",
            "erf(x) = 1 - exp(-x - x P(x))",
            lambda x: -mp.log(mp.erfc(x)) / x - 1,
            0,
            4,
            8,
            lambda x: min(mp.erf(x) / (x * mp.erfc(x)), 1e4),
        ),
        Fit(
            "ERFC",
            "erfc(x) = exp(-x^2) t P(t - 0.5) with t = 2 / (2 + x)",
            shifted(lambda t: mp.erfc(2 / t - 2) * mp.exp((2 / t - 2) ** 2) / t, 0.5),
            2 / 12.7 - 0.5,
            0.5,
            9,
        ),
        Fit(
            "ERFINV_CENTRE",
            "erfinv(x) = x P(w - 2.5) with w = -log(1 - x^2)",
            shifted(erfinv_ratio, 2.5),
            -2.5,
            2.5,
            9,
        ),
        Fit(
            "ERFINV_TAIL",
            "erfinv(x) = x P(sqrt(w) - 3)",
            shifted(lambda root: erfinv_ratio(root**2), 3),
            5**0.5 - 3,
            1,
            8,
        ),
        Fit(
            "LGAMMA_NEAR",
            "lgamma(x) = (x - 1) (x - 2) P(x - 2)",
            lambda u: mp.loggamma(u + 2) / (u * (u + 1)),
            -1,
            1,
            12,
        ),
        Fit(
            "LGAMMA_FAR",
            "lgamma(x) = (x - 0.5) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
            of_square(
                of_inverse(lambda x: x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2))
            ),
            0,
            1 / 9,
            2,
            of_square(of_inverse(lambda x: x * mp.log(x - 1))),
        ),
        Fit(
            "DIGAMMA_NEAR",
            "digamma(x) = (x - root) P(x - 1.5) / (x (x + 1))",
            shifted(lambda x: mp.digamma(x) * x * (x + 1) / (x - digamma_root), 1.5),
            -1.5,
            1.5,
            10,
        ),
        Fit(
            "DIGAMMA_FAR",
            "digamma(x) = log(x) - 0.5 / x - P(1 / x^2) / x^2",
            of_square(of_inverse(lambda x: x**2 * (mp.log(x) - 0.5 / x - mp.digamma(x)))),
            0,
            1 / 9,
            2,
            of_inverse(lambda square: square),
        ),
        Fit("I0_NEAR", "i0(x) = P(x^2)", of_square(lambda x: mp.besseli(0, x)), 0, 36, 8),
        Fit("I1_NEAR", "i1(x) = x P(x^2)", of_square(lambda x: mp.besseli(1, x) / x), 0, 36, 7),
        bessel_far(0),
        bessel_far(1),
        Fit("EXP2", "2^f = P(f)", lambda f: 2**f, -0.5, 0.5, 5),
        *mills_fits(),
    ]


def minimax(basis: Vector, target: Vector) -> Vector:
    """Lawson's algorithm: least squares, weighted again and again towards the worst points."""
    norms = np.abs(basis).max(axis=0)
    weights = np.ones(len(target))
    for _ in range(150):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis / norms * root[:, None], target * root, rcond=None)[0] / norms
        weights *= np.abs(basis @ solution - target) + 1e-30
        weights /= weights.sum()
    return np.asarray(solution)


def solve(fit: Fit) -> tuple[list[np.float32], float]:
    """The coefficients, lowest first, and the largest error that they leave."""
    nodes = np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)
    points = (fit.low + fit.high) / 2 + (fit.high - fit.low) / 2 * nodes
    scale = np.array([abs(float((fit.scale or fit.function)(mp.mpf(x)))) for x in points])
    residue = np.array([float(fit.function(mp.mpf(x))) for x in points]) / scale
    basis = np.vander(points, fit.degree + 1, increasing=True) / scale[:, None]
    coefficients = []
    for power in range(fit.degree + 1):
        coefficient = np.float32(minimax(basis[:, power:], residue)[0])
        residue -= basis[:, power] * float(coefficient)
        coefficients.append(coefficient)
    return coefficients, float(np.abs(residue).max())


def constant(name: str, kind: str, values: list[Any]) -> str:
    return f"pub const {name}: [{kind}; {len(values)}] = [{', '.join(map(str, values))}];\n"


def quadrant_tables() -> str:
    """For each large exponent, how far one unit of the significand turns, in 2^-30 quadrants."""
    whole, high, low = [], [], []
    for exponent in range(FIRST_HUGE_EXPONENT, 128):
        turn = mp.ldexp(2 / mp.pi, exponent - 23 + 30)
        nearest = int(mp.nint(turn))
        whole.append((nearest + 2**31) % 2**32 - 2**31)
        high.append(np.float32(float(turn - nearest)))
        low.append(np.float32(float(turn - nearest - float(high[-1]))))
    return (
        "/// The exponent that the first entry of the `TURN` tables is for.\n"
        f"pub const FIRST_HUGE_EXPONENT: i32 = {FIRST_HUGE_EXPONENT};\n\n"
        "/// `2^(exponent - 23) * 2 / pi` in units of 2^-30, modulo 2^32: the nearest integer.\n"
        + constant("TURN_WHOLE", "i32", whole)
        + "\n/// What `TURN_WHOLE` leaves.\n"
        + constant("TURN_HIGH", "f32", high)
        + "\n/// What `TURN_HIGH` leaves.\n"
        + constant("TURN_LOW", "f32", low)
    )


def main() -> None:
    parts = [
        "//! Polynomial coefficients, lowest first. Written by `scripts/fit.py`: change that, not this.\n"
        '#![allow(clippy::approx_constant, reason = "a fit may come near a constant")]\n'
    ]
    for fit in fits():
        coefficients, error = solve(fit)
        accuracy = f"P on {fit.low:.3g}..{fit.high:.3g}, relative error {error:.1e}"
        print(f"{fit.name:14} {accuracy}")
        parts.append(f"/// `{fit.meaning}`; {accuracy}.\n" + constant(fit.name, "f32", coefficients))
    parts.append(quadrant_tables())
    path = Path(__file__).parents[1] / "src/math/coefficients.rs"
    path.write_text("\n".join(parts))
    subprocess.run(["rustfmt", path], check=True)


if __name__ == "__main__":
    main()
