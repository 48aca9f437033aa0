from support.runtimes import api  # noqa: F401
