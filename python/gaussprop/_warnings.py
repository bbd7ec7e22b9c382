"""The warnings that gaussprop gives."""


class ConvergenceWarning(UserWarning):
    """An iterative method ran out of iterations."""
