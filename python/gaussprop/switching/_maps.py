"""What the states look like in the parcels: for a model, and for each subject."""

from typing import NamedTuple

import numpy as np

from gaussprop import _core
from gaussprop._arrays import FloatArray
from gaussprop._names import Names
from gaussprop.switching._model import SwitchingModel
from gaussprop.switching._series import sustained_covs


class StateMaps(NamedTuple):
    """Frames late in a visit to each state, in P parcels: the columns of the model's runs."""

    means: FloatArray
    """(K, P): the mean."""
    deviations: FloatArray
    """(K, P): the standard deviation, with the noise."""
    parcel_names: Names
    """Empty if the parcels have none."""


def _loadings(model: SwitchingModel) -> FloatArray:
    """(D, P): the pattern over the parcels of each of the model's features."""
    if not isinstance(model, SwitchingModel):
        raise TypeError(f"model must be a switching model, got a {type(model).__name__}")
    identity = np.eye(model.means.shape[1])
    return identity if model.preparation is None else model.preparation.to_voxels(identity)


def _deviations(covs: FloatArray) -> FloatArray:
    return np.sqrt(covs.diagonal(axis1=-2, axis2=-1))


def _correlations(covs: FloatArray) -> FloatArray:
    """NaN for a parcel that does not vary."""
    spread = _deviations(covs)
    spread[spread == 0] = np.nan
    return np.clip(covs / spread[..., None] / spread[..., None, :], -1, 1)


def state_maps(model: SwitchingModel) -> StateMaps:
    """Each state's mean and standard deviation in the columns of the model's runs.

    A preparation's components are mapped back to its parcels or voxels, in standardised units.
    """
    loadings = _loadings(model)
    variances = np.sum(loadings * (sustained_covs(model._parameters) @ loadings), axis=1)
    return StateMaps(model.frame_means @ loadings, np.sqrt(variances), model.feature_names)


def state_connectivity(model: SwitchingModel) -> FloatArray:
    """(K, P, P): the correlations between the columns of the model's runs, in each state.

    They are those of frames late in a visit, with the noise. With a preparation, they are those
    of the part of the data that its components keep.
    """
    loadings = _loadings(model)
    size = len(model.means) * loadings.shape[1] ** 2
    _core.require_memory(8.0 * 3 * size, "the connectivity", "average the voxels into parcels")
    return _correlations(loadings.T @ sustained_covs(model._parameters) @ loadings)
