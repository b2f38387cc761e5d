# The linters before a commit, and the quick tests before a push. .ci/run has the slow tests too.
default_install_hook_types: [pre-commit, pre-push]
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and mypy
        entry: scripts/lint
        language: system
        pass_filenames: false
        always_run: true
        stages: [pre-commit]
      - id: test
        name: the quick tests
        entry: scripts/test -m "not slow"
        language: system
        pass_filenames: false
        always_run: true
        stages: [pre-push]
