site_name: hlikmodels
use_directory_urls: false  # so that the built manual also opens from disk
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
extra_css: [extra.css]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Dark theme}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Light theme}

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocs-jupyter: {include: ["*.ipynb"], execute: false, cache: false}
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            extensions: ["docs/hooks.py:Borrowed"]
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            # What all results share is listed once, under Results.
            filters:
              - "!^_"
              - "!^(params|bse|tvalues|pvalues|cov_params|conf_int|llf|aic|bic|converged|convergence)$"
              - "!^(separation|hauck_donner|warnings|tests|t_test|wald_test|summary|report)$"
              - "!^(plot_forest|plot_profile|profile|rstar|pstar)$"
              - "!^(marginal_means|standardize|effect|delta|subgroups|validate|plot_calibration)$"
              - "!^(simulate|bootstrap|bootstrap_test)$"

nav:
  - Quick start: index.md
  - formulas.md
  - tests.md
  - translations.md
  - sas.md
  - saving.md
  - Answers:
      - answers.md
      - standardization.md
      - subgroups.md
      - validation.md
      - tables.md
  - Survival:
      - survival-curves.md
      - rank-tests.md
      - cox.md
      - time-varying.md
      - frailty.md
      - parametric-survival.md
      - flexible-parametric.md
      - restricted-mean.md
      - competing-risks.md
      - multi-state.md
      - recurrent-events.md
      - joint.md
      - planning.md
  - Regression:
      - glm.md
      - smooths.md
      - factor-models.md
      - categorical.md
      - counts-and-proportions.md
      - Residuals and prediction intervals: residuals.md
      - Mixed and hierarchical models: hglm.md
      - nonlinear.md
      - repeated.md
      - gee.md
      - structured.md
      - regularization.md
      - missing-data.md
  - Inference:
      - bayes.md
      - higher-order.md
      - simulation.md
      - likelihood.md
      - h-likelihood-toolbox.md
  - Notebooks:
      - notebooks/trial.ipynb
      - notebooks/registry.ipynb
      - notebooks/longitudinal.ipynb
      - notebooks/drivers.ipynb
      - notebooks/imputation.ipynb
  - Reference:
      - estimators.md
      - calibration.md
      - calibration-answers.md
      - calibration-curves.md
      - calibration-repeated.md
      - agreement.md
      - performance.md
      - limits.md
      - api.md
      - architecture.md
