.PHONY: redis-server

# The tests of shared state look for a server on the PATH, then in .venv/redis.
redis-server:
	@if command -v valkey-server || command -v redis-server || ls .venv/redis/bin/valkey-server 2>/dev/null; then :; \
	elif command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/redis" --channel conda-forge valkey-server; \
	elif command -v apt-get >/dev/null; then \
		apt-get update -qq && apt-get install -qq --yes --no-install-recommends redis-server; \
	else \
		echo "Install Valkey or Redis, or micromamba, and run this again." >&2; exit 1; \
	fi
