"""Functions whose plain formula has the wrong derivative at zero, in either framework."""


def power(base: str, exponent: str, is_exponent_trained: bool) -> str:
    """The exponent of 0 ** 0 gets no gradient."""
    if not is_exponent_trained:
        return f"{base} ** {exponent}"
    is_origin = f"({base} == 0) & ({exponent} == 0)"
    return f"{base} ** where({is_origin}, stop_gradient({exponent}), {exponent})"


def times_logarithm(x: object, y: object, logarithm: str) -> str:
    """Zero where x is, though its slope in x is still the logarithm."""
    product = f"{x} * {logarithm}({y})"
    return f"where({x} == 0, straight_through({product}, zeros_like({product})), {product})"


def logit(x: object) -> str:
    """The slope of the quotient would be NaN at 0 and 1, where it is infinite."""
    return f"straight_through(log({x}) - log1p(-{x}), log({x} / (1 - {x})))"
