SERVERS := .live/nginx/bin/nginx .live/prometheus/usr/bin/promtool

.PHONY: test-deploy

.live/nginx/bin/nginx:
	$(call from-conda-forge,.live/nginx,nginx)

# conda-forge's build has no promtool. Debian's is unpacked, since installing it would start a service.
.live/prometheus/usr/bin/promtool:
	mkdir -p .live/prometheus
	cd .live/prometheus && { apt-get download -qq prometheus || { \
		$(AS_ROOT) apt-get update -qq && apt-get download -qq prometheus; }; } && \
		dpkg-deb --extract prometheus_*.deb . && rm prometheus_*.deb
	touch -c $@

test-deploy: .venv/.dev $(LIVE) $(SERVERS)
	$(BIN)/pytest -q tests/deploy
