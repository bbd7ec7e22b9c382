"""The methods that Gaussian processes and pieces share."""

from numpy.typing import ArrayLike

from gaussprop import _core
from gaussprop._moments import Gradient, Jacobians, Moments
from gaussprop._storage import Storable


class Propagating(Storable):
    """A function f, of D inputs and E outputs, whose moments at a Gaussian input are known."""

    __slots__ = ()
    _core: "_core.gp.Propagating"

    def propagate(self, mean: ArrayLike, cov: ArrayLike, *, noise: bool = True) -> Moments:
        """The moments of f(x) for x ~ N(mean, cov).

        Args:
            mean: (..., D).
            cov: (..., D, D), positive semi-definite. It may be singular or zero. Its batch axes
                broadcast with those of `mean`.
            noise: Whether the covariance includes the noise, as `noise_std**2` on its diagonal.
        """
        return Moments(*self._core.propagate(mean, cov, noise))

    def jacobians(self, mean: ArrayLike, cov: ArrayLike, *, noise: bool = True) -> Jacobians:
        """As `propagate`, with the derivative of each moment by `mean` and by `cov`.

        A piece takes a `vjp` for each entry.
        """
        result = self._core.jacobians(mean, cov, noise)
        return Jacobians(Moments(*result[0]), *result[1:])

    def vjp(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        mean_cotangent: ArrayLike = 0.0,
        cov_cotangent: ArrayLike = 0.0,
        cross_cov_cotangent: ArrayLike = 0.0,
        *,
        noise: bool = True,
    ) -> Gradient:
        """As `propagate`, with the gradient of the sum of each moment times its cotangent.

        This is the vector-Jacobian product of a reverse pass. It never forms the Jacobians. Each
        cotangent broadcasts to the shape of its moment.
        """
        moments, wrt_mean, wrt_cov = self._core.vjp(
            mean, cov, mean_cotangent, cov_cotangent, cross_cov_cotangent, noise
        )
        return Gradient(Moments(*moments), wrt_mean, wrt_cov)
