# Real programs that `warmfront run` must work with. No install script of theirs is run.
PROGRAMS := ai@7.1.24 @ai-sdk/anthropic@4.0.129 @ai-sdk/openai@4.0.145 opencode-ai@1.19.5 @openai/codex@0.177.4

.PHONY: test-programs

# The Vercel AI SDK needs Node.js 22 or later, and opencode looks for ripgrep.
.programs/tools/bin/node:
	$(call from-conda-forge,.programs/tools,'nodejs>=22' ripgrep)

.programs/.installed: make/programs.mk
	npm install --silent --ignore-scripts --no-save --no-package-lock --prefix .programs $(PROGRAMS)
	touch $@

test-programs: .venv/.dev .programs/tools/bin/node .programs/.installed
	$(BIN)/python -m benchmarks.sandbox $(BIN)/pytest -q tests/programs
