"""Elementary functions as polynomials, which vectorise. Each is good to about one in a million."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from radioar_engine.compiler.expressions import Expr, constant, make

_MANTISSA = 23  # bits
_ROOT_HALF = int(np.float32(0.5**0.5).view(np.int32))


def _fitted(
    function: Callable[[float], float], low: float, high: float, degree: int
) -> Callable[[Expr], Expr]:
    @cache
    def coefficients() -> list[float]:
        fit = Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
        return fit.convert(kind=Polynomial).coef[::-1].tolist()

    def evaluate(x: Expr) -> Expr:
        total, *rest = map(constant, coefficients())
        for coefficient in rest:
            total = x * total + coefficient
        return total

    return evaluate


_power_of_two = _fitted(lambda x: 2**x, -0.5, 0.5, 5)
_log_over = _fitted(lambda x: math.log1p(x) / x, 0.5**0.5 - 1, 2**0.5 - 1, 7)
_atan_over = _fitted(lambda square: math.atan(square**0.5) / square**0.5, 0, 1, 7)
_log2_tail = _fitted(lambda x: math.log2(math.erfc(x / 2**0.5) / 2), 0, 6, 8)


def rounded(x: Expr) -> Expr:
    """The nearest whole number; of two, the even one."""
    return make("round", "i32", x)


def magnitude(x: Expr) -> Expr:
    return make("abs", "float", x)


def exp2(x: Expr) -> Expr:
    """For x up to 127. It stops falling at 2^-80, as subnormal numbers are slow on some CPUs."""
    x = x.at_least(-80)
    whole = rounded(x)
    bits = make("bits", "i32", _power_of_two(x - whole.to("float")))
    return make("bits", "float", bits + (whole << _MANTISSA))


def log(x: Expr) -> Expr:
    """For finite x above zero."""
    bits = make("bits", "i32", x)
    exponent = (bits - _ROOT_HALF) >> _MANTISSA
    near_one = make("bits", "float", bits - (exponent << _MANTISSA)) - 1
    return exponent.to("float") * math.log(2) + near_one * _log_over(near_one)


def sigmoid(x: Expr) -> Expr:
    return constant(1) / (exp2((x * -math.log2(math.e)).at_most(80)) + 1)


def atan(x: Expr) -> Expr:
    size = magnitude(x)
    small = size.at_most(constant(1) / size)
    angle = small * _atan_over(small * small)
    angle = size.if_below(1, angle, constant(math.pi / 2) - angle)
    return x.if_below(0, angle * -1, angle)


def gelu(x: Expr) -> Expr:
    size = magnitude(x).at_most(6)
    return x.at_least(0) - size * exp2(_log2_tail(size))
