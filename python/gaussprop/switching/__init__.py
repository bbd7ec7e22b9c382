"""Hidden states that are seen through a slow response.

`gaussprop.switching.estimator` has a scikit-learn estimator, and needs that package.
"""

from gaussprop.switching._confounds import Confounds, read_confounds
from gaussprop.switching._events import LagProfile, lag_profile, stimulus_from_events
from gaussprop.switching._fit import fit_switching
from gaussprop.switching._group_tests import GroupTest, compare_groups
from gaussprop.switching._hrf import hrf
from gaussprop.switching._maps import (
    StateMaps,
    SubjectStates,
    state_connectivity,
    state_maps,
    subject_states,
)
from gaussprop.switching._model import SwitchingModel
from gaussprop.switching._nuisance import Nuisance
from gaussprop.switching._plots import (
    plot_connectivity,
    plot_lags,
    plot_maps,
    plot_occupancy,
    plot_response,
    plot_states,
    plot_transitions,
)
from gaussprop.switching._preparation import Preparation, censor, fit_preparation
from gaussprop.switching._results import FitRecord, Posterior, Simulation, Stimulus
from gaussprop.switching._selection import StateChoice, choose_n_states
from gaussprop.switching._stream import Stream, StreamEstimate
from gaussprop.switching._summaries import (
    StateMatch,
    StateSummary,
    SubjectSummary,
    match_states,
    summarise_states,
    summarise_subjects,
)
from gaussprop.switching._validation import StateCheck, check_states

__all__ = [
    "Confounds",
    "FitRecord",
    "GroupTest",
    "LagProfile",
    "Nuisance",
    "Posterior",
    "Preparation",
    "Simulation",
    "StateCheck",
    "StateChoice",
    "StateMaps",
    "StateMatch",
    "StateSummary",
    "Stimulus",
    "Stream",
    "StreamEstimate",
    "SubjectStates",
    "SubjectSummary",
    "SwitchingModel",
    "censor",
    "check_states",
    "choose_n_states",
    "compare_groups",
    "fit_preparation",
    "fit_switching",
    "hrf",
    "lag_profile",
    "match_states",
    "plot_connectivity",
    "plot_lags",
    "plot_maps",
    "plot_occupancy",
    "plot_response",
    "plot_states",
    "plot_transitions",
    "read_confounds",
    "state_connectivity",
    "state_maps",
    "stimulus_from_events",
    "subject_states",
    "summarise_states",
    "summarise_subjects",
]
