"""Moment propagation as a CasADi function, which never calls back into Python."""

import shutil
import tempfile
from pathlib import Path

import casadi

from gaussprop import _core
from gaussprop._hosted import hosted_core
from gaussprop.gp import GaussianProcess

__all__ = ["propagate_function"]


def propagate_function(gp: GaussianProcess, *, noise: bool = True) -> casadi.Function:
    """`gp.propagate` as a function (mean, cov) -> (out_mean, out_cov, cross_cov).

    Means are columns, and only the symmetric part of `cov` is used. Jacobians are analytic, and
    second derivatives are differences of those. It keeps its model alive, and threads may share it.
    """
    flat = _external(hosted_core(gp), bool(noise))
    E, D = gp.lengthscales.shape
    mean, cov = casadi.MX.sym("mean", D), casadi.MX.sym("cov", D, D)
    parts = casadi.vertsplit(
        flat(casadi.vertcat(mean, casadi.vec(cov))), [0, E, E + E * E, flat.size1_out(0)]
    )
    moments = [parts[0], casadi.reshape(parts[1], E, E), casadi.reshape(parts[2], E, D).T]
    names = ["mean", "cov"], ["out_mean", "out_cov", "cross_cov"]
    return casadi.Function("propagate", [mean, cov], moments, *names)


def _external(model: "_core.gp.GaussianProcess", noise: bool) -> casadi.Function:
    """CasADi tells external functions apart by their library, so each model loads its own copy."""
    loaded = []
    with tempfile.TemporaryDirectory(prefix="gaussprop-") as folder:
        copy = shutil.copy(Path(_core.__file__).with_name("_core_casadi.so"), folder)
        _core.hosts.casadi_bind(
            copy, model, noise, lambda: loaded.append(casadi.external("moments", copy))
        )
    return loaded[0]
