# An example for GitHub Actions: copy it to .github/workflows/ and put your own benchmarks in.
# It measures every night, alerts, publishes a dashboard, and gates pull requests.
# The runner is a machine of your own with tosac installed; the history stays on its disk.
name: Performance

on:
  schedule:
    - cron: "0 2 * * *"
  pull_request:

permissions:
  contents: read

jobs:
  nightly:
    if: github.event_name == 'schedule'
    runs-on: self-hosted
    concurrency: performance-nightly
    env:
      TOSAC_DB: /var/lib/tosac/tosac.db
      TOSAC_MACHINE: nightly-runner
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - name: Measure
        run: |
          pytest benchmarks --benchmark-json results.json
          tosac track import results.json
      - name: Alert
        if: ${{ !cancelled() }}
        env:
          SLACK_WEBHOOK: ${{ secrets.SLACK_WEBHOOK }}
        run: tosac track notify --repo . --slack "$SLACK_WEBHOOK"
      - name: Report
        if: ${{ !cancelled() }}
        run: |
          tosac track report --period day --repo . >> "$GITHUB_STEP_SUMMARY"
          tosac track serve --export site --repo .
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: dashboard
          path: site

  # It measures both commits itself, so it needs no history, and no access to the machine above.
  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - name: Install tosac and the benchmarks' dependencies
        run: ./install-tools.sh
      - name: Compare with the merge base
        run: >
          tosac track check --summary "$GITHUB_STEP_SUMMARY"
          --command 'pytest benchmarks --benchmark-json results.json >&2 && cat results.json'
