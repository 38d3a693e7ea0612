from tests.server.conftest import hub_url, redis  # noqa: F401
