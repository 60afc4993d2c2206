"""This code's release, which the daemons report so that `hopq doctor` can find version skew."""

RELEASE = "0.1.0"  # as in pyproject.toml
