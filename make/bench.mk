PEERS := .bench/peers/bin
PARTS ?=

.PHONY: bench bench-full test-frameworks

$(PEERS)/.installed: benchmarks/peers.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .bench/peers
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(PEERS)/python --editable . \
		--requirements benchmarks/peers.txt hypothesis pytest pytest-asyncio
	touch $@

# LiteLLM's proxy pins packages at versions that the other frameworks refuse.
.bench/gateway/.installed: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .bench/gateway
	$(BIN)/uv pip install --quiet --compile-bytecode --python .bench/gateway/bin/python 'litellm[proxy]==1.108.22'
	touch $@

.bench/node/node_modules/ccusage:
	npm install --silent --ignore-scripts --prefix .bench/node ccusage@20.0.24

# Without npm or micromamba, ccusage, llama.cpp or Valkey is left out.
bench bench-full: .venv/.dev $(PEERS)/.installed .bench/gateway/.installed
	@if command -v npm >/dev/null; then $(MAKE) -s .bench/node/node_modules/ccusage; fi
	@if command -v $(MICROMAMBA) >/dev/null; then $(MAKE) -s $(LIVE); fi
	@if command -v $(MICROMAMBA) >/dev/null; then $(MAKE) -s redis-server >/dev/null; fi
	$(BIN)/python -m benchmarks --write $(if $(filter bench-full,$@),--full) $(PARTS)

test-frameworks: $(PEERS)/.installed
	$(PEERS)/python -m benchmarks.sandbox $(PEERS)/pytest -q tests/frameworks
