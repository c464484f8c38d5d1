from pathlib import Path


def pytest_ignore_collect(config):
    """These tests run only when their folder is named, as `make test-deploy` does."""
    named = (Path(argument.partition("::")[0]).resolve() for argument in config.args)
    return None if any(path.is_relative_to(Path(__file__).parent) for path in named) else True
