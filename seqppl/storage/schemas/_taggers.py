"""The schemas of the CRF and the MEMM, and of their scikit-learn estimators."""

from typing import Any

from seqppl.models.tagging._centring import Origin
from seqppl.models.tagging._history import checked_history
from seqppl.models.tagging._structure import checked_allowed
from seqppl.parameters._given import require_shape
from seqppl.runtime._arguments import whole_number
from seqppl.storage._schema import Schema
from seqppl.storage.schemas._parameters import MODEL


def _check_tagger(model: Any) -> None:
    """Compiled code does not check an index, and would read some other weight."""
    if model.state_names is None:  # The form that compiled code sees has no names.
        return
    checked_allowed(model._options.allowed, model.state_names)
    whole_number("min_count", model._options.min_count)
    checked_history(model.history, model.order, len(model.state_names))
    for path, linear in (("weight", model._nodes), ("transition_weight", model._edges)):
        require_shape(path, getattr(model, path), (linear.size,))
        sizes = len(linear.vocabulary.names), *[len(model.state_names)] * (len(linear.cells) - 1)
        if any(((x < 0) | (x >= n)).any() for x, n in zip(linear.cells, sizes, strict=True)):
            raise ValueError(f"{path} belongs to a feature or a state that the model lacks")
    if model._network is not None:
        require_shape("scorer", model._scorer, model._network.start.shape)


_TAGGER = Schema(
    "Tagger",
    "models.tagging._tagger",
    "weight initial transition final transition_weight _scorer _unused=_absent _network _nodes "
    "_edges _options history",
    extends=MODEL,
    abstract=True,
    derived="_origin",
    take=lambda model: {"_origin": model._origin and model._origin.centrings},
    unsaved="_origin",
    make=lambda keys: {"_origin": keys["_origin"] and Origin(keys["_origin"])},
    defaults={"_origin": None, "history": None},
    check_unstacked=_check_tagger,
)
_UNSET_BY_DEFAULT = (
    "num_memories epsilon period delta linesearch max_linesearch calibration_eta calibration_rate "
    "calibration_samples calibration_candidates calibration_max_trials pa_type c error_sensitive "
    "averaging variance gamma model_filename trainer_cls"
)
_ESTIMATOR = Schema(
    "TaggerEstimator",
    "estimators._taggers:_Estimator",
    "algorithm c1 c2 min_freq all_possible_states all_possible_transitions max_iterations allowed "
    f"progress fit_ records=_records verbose keep_tempfiles {_UNSET_BY_DEFAULT}",
    abstract=True,
    derived="classes_",  # Older files hold the labels here as well as in the fit.
    defaults=dict.fromkeys(_UNSET_BY_DEFAULT.split())
    | {"records": (), "verbose": False, "keep_tempfiles": False},
)
SCHEMAS = [
    Schema("CRF", "models.tagging._crf", extends=_TAGGER),
    Schema("MEMM", "models.tagging._crf", extends=_TAGGER),
    Schema("Linear", "models.tagging._linear", "vocabulary cells"),
    Schema(
        "Options",
        "models.tagging._structure",
        "open_states=states_from_labels allowed all_weights min_count drives=transition_inputs "
        "network_reads=scorer_inputs min_total formula transition_formula",
        defaults=dict.fromkeys(["min_total", "formula", "transition_formula"]),
    ),
    Schema(
        "Centring",
        "models.tagging._centring",
        "features centres pivot absorbed=in_chain stiffness=curvature gauge",
    ),
    Schema("estimators.CRF", "estimators._taggers:CRF", extends=_ESTIMATOR),
    Schema("estimators.MEMM", "estimators._taggers:MEMM", extends=_ESTIMATOR),
]
