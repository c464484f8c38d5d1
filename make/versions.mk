# The tests beyond the versions of `make test`: the oldest dependencies, and the newest Python.
EVERYTHING := --editable . --requirements pyproject.toml --all-extras --group dev
NEIGHBOURS := 'anthropic<1' 'rich<14' 'crewai[anthropic]>=1' 'litellm[proxy]>=1.100'

.PHONY: test-oldest test-newest test-install

.versions/oldest/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip compile --quiet --python $(@D)/bin/python pyproject.toml --all-extras --no-deps \
		--resolution lowest-direct > $(@D)/floors.txt
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --constraints $(@D)/floors.txt $(EVERYTHING)
	touch $@

.versions/python3.14/bin/python:
	$(call from-conda-forge,.versions/python3.14,python=3.14)

.versions/newest/.installed: pyproject.toml .versions/python3.14/bin/python | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python .versions/python3.14/bin/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python $(EVERYTHING)
	touch $@

# Old releases warn of what their own, newer dependencies have deprecated since.
test-oldest: .versions/oldest/.installed
	.versions/oldest/bin/pytest -q -n auto -W ignore::DeprecationWarning

test-newest: .versions/newest/.installed
	.versions/newest/bin/pytest -q -n auto

# A plain install from a built wheel runs every command, and resolves beside packages with strict pins.
test-install: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .versions/plain
	$(BIN)/uv pip install --quiet --refresh-package warmfront --python .versions/plain/bin/python .
	.versions/plain/bin/python tests/install/plain.py
	for neighbour in $(NEIGHBOURS); do \
		echo "$$neighbour" | $(BIN)/uv pip compile --quiet --python $(BIN)/python pyproject.toml - >/dev/null || exit 1; \
	done
