def test_the_package_imports_and_runs_without_any_host(run_python):
    script = """
import sys
sys.modules.update(torch=None, jax=None, casadi=None)
import gaussprop
print(gaussprop.GaussianProcess([0, 1], [0, 1], 1, 1, 0.1).propagate([0.5], [[0.1]]).cov.shape)
"""
    assert run_python("-c", script).strip() == "(1, 1)"
