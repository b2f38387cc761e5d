# The two halves of .ci/run: the linters before a commit, and the tests before a push.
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
        name: tests
        entry: scripts/test
        language: system
        pass_filenames: false
        always_run: true
        stages: [pre-push]
