"""The warnings that gaussprop gives."""


class ConvergenceWarning(UserWarning):
    """An iterative method ran out of iterations."""


class HiddenStateWarning(UserWarning):
    """The columns of a log do not seem to be the whole state of the machine."""


class CompressionWarning(UserWarning):
    """No smaller model was found within the tolerance."""
