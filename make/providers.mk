.PHONY: providers-page

providers-page: .venv/.product
	$(BIN)/python scripts/providers_page.py
