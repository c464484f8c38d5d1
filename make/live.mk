LIVE := .live/llama/bin/llama-server .live/smollm2.gguf

.PHONY: test-live

.live/llama/bin/llama-server:
	$(call from-conda-forge,.live/llama,'llama.cpp=*=cpu*')

.live/smollm2.gguf: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .live/convert
	$(BIN)/uv pip install --quiet --python .live/convert/bin/python gguf huggingface_hub numpy
	HF_HOME=.live/convert/hub HF_HUB_DISABLE_TELEMETRY=1 .live/convert/bin/python tests/live/fetch_model.py $@
	rm -r .live/convert

test-live: .venv/.dev $(LIVE)
	$(BIN)/pytest -q tests/live
