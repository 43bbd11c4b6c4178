"""Everything that a formula may call or use. Whatever is not listed here is refused."""

import ast
import math

from seqppl.data.formulas._basis import Basis
from seqppl.data.formulas._levels import Levels
from seqppl.data.formulas._polynomials import Centred, Harmonics, Polynomial, Scaled
from seqppl.data.formulas._smooths import PSpline, RandomEffect
from seqppl.data.formulas._splines import BSpline, CyclicSpline, NaturalSpline

BASES: dict[str, type[Basis]] = {
    "C": Levels,
    "bs": BSpline,
    "cc": CyclicSpline,
    "center": Centred,
    "cr": NaturalSpline,
    "harmonics": Harmonics,
    "poly": Polynomial,
    "re": RandomEffect,
    "s": PSpline,
    "scale": Scaled,
}
"""The calls that learn from the data, or give several columns."""

_OF_ONE = "abs ceil cos exp floor log log10 log1p log2 sign sin sqrt tan tanh"
ELEMENTWISE = dict.fromkeys(_OF_ONE.split(), 1) | {"minimum": 2, "maximum": 2, "clip": 3}
"""NumPy's functions, with how many arguments each takes. They may be written with `np.` too."""

CONSTANTS = {"np.pi": math.pi, "np.e": math.e}
TREATMENTS = "Treatment", "contr.treatment"
"""patsy's and formulaic's ways to name a reference level."""

ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
}
LOGIC = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
}
"""Python's operators, as NumPy's functions. Those of logic give 0, 1 or NaN."""
