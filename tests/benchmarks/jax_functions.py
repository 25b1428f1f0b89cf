"""Checks each of JAX's functions of one or two float matrices against itself, at order 1, on data
with exact zeros and ties. Arguments: parts of names, to run only those."""

import collections
import inspect
import sys
import warnings

import jax
import jax.scipy.special
import numpy as np

import opcheck

MODULES = (jax.numpy, jax.nn, jax.scipy.special, jax.numpy.linalg)
# They read or write files, or change settings.
NO_MATHS = ("load", "save", "from", "set_", "printoptions", "einsum_path", "frompyfunc")


def matrix(random):
    x, lot = random.normal(size=(8, 8)).astype(np.float32), random.integers(3, size=(8, 8))
    x = np.where(lot == 1, np.roll(x, 1, 1), x * (lot != 0))
    x[0] = 0
    return jax.numpy.asarray(x + 0)


def is_differentiable(function, inputs):
    try:
        results = jax.tree.leaves(jax.eval_shape(function, *inputs))
        jax.eval_shape(lambda *x: jax.vjp(function, *x)[0], *inputs)
    except Exception:
        return False
    return any(each.dtype == np.float32 for each in results)


def outcome_of(function, inputs):
    try:
        opcheck.check(function, reference=function, inputs=inputs, framework="jax")
    except opcheck.SpecError as error:
        return "refused", str(error)
    except opcheck.NotVerified as error:
        return error.report["cases"][0]["status"], str(error)
    return "verified", ""


def calls():
    for module in MODULES:
        for name, member in inspect.getmembers(module, callable):
            title = f"{module.__name__}.{name}"
            is_wanted = not sys.argv[1:] or any(part in title for part in sys.argv[1:])
            if inspect.isclass(member) or name.startswith(("_", *NO_MATHS)) or not is_wanted:
                continue
            random = np.random.default_rng(0)
            inputs = matrix(random), matrix(random)
            forms = [
                (lambda x, f=member: f(x), inputs[:1]),
                (lambda x, y, f=member: f(x, y), inputs),
            ]
            yield from [(title, *form) for form in forms if is_differentiable(*form)][:1]


def main():
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for title, function, inputs in calls():
        outcome, text = outcome_of(function, inputs)
        counts[outcome] += 1
        if outcome != "verified":
            print(f"{outcome}: {title}: {' '.join(text.split())[:300]}", flush=True)
    print(f"JAX {jax.__version__}, {counts.total()} functions: {dict(counts)}")


if __name__ == "__main__":
    main()
