"""Checks values and gradients on meshes of four CPU devices against those on one device."""

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import gaussprop
from gaussprop.jax import expected_cost, propagate, rollout

jax.config.update("jax_enable_x64", True)
set_mesh = getattr(jax, "set_mesh", None) or jax.sharding.use_mesh

rng = np.random.default_rng(0)
x = rng.standard_normal((10, 2))
gp = gaussprop.GaussianProcess(x, np.sin(x), 1.5, 1.0, 0.1)
cost = gaussprop.pieces.QuadraticCost([1.0, 0.0])
means, cov = rng.standard_normal((8, 2)), 0.1 * np.eye(2)


def losses(mean, cov):
    """The covariance is shared by all devices, so its gradient needs a sum over them."""
    last = rollout(gp, mean, cov, steps=2).covs.sum((-3, -2, -1))
    return (
        propagate(gp, mean, cov).mean.sum(-1) + last + expected_cost(gp, cost, mean, cov, steps=2)
    )


def gradient(function, *arguments):
    return jax.jit(jax.value_and_grad(lambda m, s: function(m, s).sum(), (0, 1)))(*arguments)


found = []
# The model's first use is under a mesh, and the later ones are under others.
for devices, kind in (4, AxisType.Explicit), (2, AxisType.Auto):
    mesh = jax.make_mesh((devices,), ("i",), axis_types=(kind,), devices=jax.devices()[:devices])
    placed = jax.device_put((means, cov), (NamedSharding(mesh, P("i")), NamedSharding(mesh, P())))
    mapped = jax.shard_map(losses, mesh=mesh, in_specs=(P("i"), P()), out_specs=P("i"))
    with set_mesh(mesh):
        found += [gradient(each, *placed) for each in (mapped, losses, jax.vmap(losses, (0, None)))]
    # Each device has another total, so claiming that they share one must be an error.
    no_psum = jax.shard_map(
        lambda m, s: propagate(gp, m, s).mean.sum(),
        mesh=mesh,
        in_specs=(P("i"), P()),
        out_specs=P(),
    )
    try:
        no_psum(*placed)
    except ValueError as error:
        assert "replicat" in str(error)  # noqa: PT017
    else:
        raise AssertionError("a missing psum went unnoticed")

expected = jax.tree.leaves(gradient(losses, means, cov))
for each in found:
    for ours, theirs in zip(jax.tree.leaves(each), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-11)
print("agreed")
