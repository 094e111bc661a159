from small_cohorts import build  # noqa: F401
