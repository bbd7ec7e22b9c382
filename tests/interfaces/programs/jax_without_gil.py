"""Starts a long call on XLA's threads, and holds the GIL until the call has finished."""

import sys
import time

import jax
import numpy as np

import gaussprop
from gaussprop.jax import propagate

x = np.random.default_rng(0).uniform(-2, 2, (500, 4))
gp = gaussprop.GaussianProcess(x[:200], np.sin(x[:200]), 1.5, 1.0, 0.05)
# The product makes the program costly enough for JAX to run it on another thread.
run = jax.jit(lambda m: propagate(gp, m + jax.numpy.sin(m @ m.T).mean(), np.eye(4)).mean)
run(x).block_until_ready()

# The core asks about Ctrl-C at most ten times a second. After this pause it is due to ask again.
time.sleep(0.2)
sys.setswitchinterval(1000)
result, deadline = run(x), time.monotonic() + 60
while not result.is_ready() and time.monotonic() < deadline:
    pass
print("finished" if result.is_ready() else "waiting for the GIL")
