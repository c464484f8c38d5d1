from tests.repair.redis_server import redis_server

__all__ = ["redis_server"]
