import pytest

from dtype_lint.numerics.kernels import backend


@pytest.fixture(params=["avx512", "avx2", "portable"])
def both(request):
    """`both(function, *args)` returns its result with one form of the C kernels, and then with numpy."""
    if request.param not in backend.available():
        pytest.skip(f"the {request.param} kernels are not available: {backend.describe()}")
    before = backend.name

    def run(function, *args, **kwargs):
        results = []
        for name in (request.param, "numpy"):
            backend.use(name)
            results.append(function(*args, **kwargs))
        return results

    yield run
    backend.use(before)
