PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint
.PHONY: results-suite results-papers results-methods results-student results-tasks results-tables results-onnx results-claims

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/orchestrator sweep demo --space quick --time-budget 2m
	$(BIN)/orchestrator ensemble demo

# In the files' own order, the long sweeps of tests/commands come first and no worker idles at the end.
test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The targets that docs/results.md describes. DATA holds the corpora, and RUNS gets the workspaces.
DATA ?= data
RUNS ?= runs/results
MEASURE = $(BIN)/python -m benchmarks.default_run
TURKISH = $(DATA)/offenseval2020_da_tr/turkish
DANISH = $(DATA)/offenseval2020_da_tr/danish
EMOTIONS = $(DATA)/goemotions

results-papers: $(RUNS)/120m/pcl_sub1.json $(RUNS)/120m/pcl_sub2.json $(RUNS)/120m/olid.json
results-tasks: $(RUNS)/30m/pcl_sub1.json $(RUNS)/30m/pcl_sub2.json $(RUNS)/30m/olid.json
results-tables: $(RUNS)/turkish.json $(RUNS)/danish.json $(RUNS)/goemotions.json
results-student: $(RUNS)/student
results-onnx: $(RUNS)/onnx $(RUNS)/onnx-int8

results-suite: $(INSTALLED)
	$(BIN)/python -m benchmarks.suite --data $(DATA) --runs $(RUNS)/suite

ABLATE = $(BIN)/orchestrator sweep --data $(DATA) --workspace $(RUNS)/claims --repeats 3 --time-budget 24h $(FLAGS)
COMPARE = $(BIN)/orchestrator compare --workspace $(RUNS)/claims
ENSEMBLE = $(BIN)/orchestrator ensemble --workspace $(RUNS)/claims

results-methods: $(INSTALLED)
	$(ABLATE) pcl_sub1 --space benchmarks/claims/methods.yaml
	$(COMPARE) --trials 0,1,2,3,4,6
	$(COMPARE) --trials 5,4
	$(COMPARE) --trials 7,6

$(RUNS)/student: $(RUNS)/120m/pcl_sub1.json
	$(BIN)/orchestrator distill --workspace $(basename $<) -o $@

$(RUNS)/onnx $(RUNS)/onnx-int8: $(RUNS)/goemotions.json
	$(BIN)/orchestrator export train --workspace $(basename $<) -o $@ $(if $(findstring int8,$(@F)),--int8)

results-claims: $(INSTALLED)
	$(ABLATE) pcl_sub1 --space benchmarks/claims/losses.yaml
	$(COMPARE)
	$(COMPARE) --threshold tuned
	$(ENSEMBLE) --top 1
	$(ABLATE) olid --space benchmarks/claims/heads.yaml
	for level in a b c; do \
		$(COMPARE) --target subtask_$$level && $(COMPARE) --target subtask_$$level --threshold tuned || exit; \
	done
	$(ABLATE) olid --space benchmarks/claims/hmtl.yaml
	$(ENSEMBLE)
	$(ABLATE) olid --space benchmarks/claims/hmtl.yaml --weak balanced
	$(ENSEMBLE)

# A timed run needs the cores to itself.
.NOTPARALLEL:
.DELETE_ON_ERROR:

$(RUNS)/turkish.json: TABLE = $(TURKISH)/offenseval-tr-training-v1.tsv --text tweet --label subtask_a \
	--test $(TURKISH)/test.tsv --test-labels $(TURKISH)/turkish-goldlabels.tsv
$(RUNS)/danish.json: TABLE = $(DANISH)/offenseval-da-training-v1.tsv --text tweet --label subtask_a \
	--test $(DANISH)/test.tsv --test-labels $(DANISH)/danish-goldlabels.csv --skip-bad-lines
$(RUNS)/goemotions.json: TABLE = $(EMOTIONS)/train.tsv --columns text,emotions,id --text text --label emotions \
	--label-names $(EMOTIONS)/labels.txt --test $(EMOTIONS)/test.tsv

$(RUNS)/turkish.json $(RUNS)/danish.json $(RUNS)/goemotions.json: | $(INSTALLED)
	mkdir -p $(@D)
	$(MEASURE) $(TABLE) --time-budget 15m --workspace $(basename $@) > $@

# The stem is BUDGET/TASK.
$(RUNS)/%.json: | $(INSTALLED)
	mkdir -p $(@D)
	$(MEASURE) $(*F) --data $(DATA) --time-budget $(*D) --workspace $(basename $@) > $@
