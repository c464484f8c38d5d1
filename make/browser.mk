.PHONY: browser picture

AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

# The HTML report's tests need Chromium. Elsewhere than on Debian, put `chromium` on PATH yourself.
browser:
	@command -v chromium || command -v chromium-browser || command -v google-chrome || { \
		$(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
			chromium fonts-dejavu-core; }

picture: browser .venv/.dev
	$(BIN)/python -m tests.reports.browser docs/report.png
