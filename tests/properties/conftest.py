import tests.unit.conftest  # noqa: F401  (it makes Hypothesis give the same examples every time)
