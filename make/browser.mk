.PHONY: browser picture

# The HTML report's tests need Chromium. Elsewhere than on Debian, put `chromium` on PATH yourself.
browser:
	@command -v chromium || command -v chromium-browser || command -v google-chrome || \
		$(call from-debian,chromium fonts-dejavu-core)

picture: browser .venv/.dev
	$(BIN)/python -m tests.reports.browser docs/report.png
