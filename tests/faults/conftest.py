from hosts import box, host, stage, venv  # noqa: F401
