# Copy to .github/workflows/reportgen.yml. It expects reportgen.yaml and a requirements.txt that lists reportgen.
name: reportgen

on:
  schedule:
    - cron: "17 2 * * *"
  pull_request:
  workflow_dispatch:
    inputs:
      new_baseline:
        description: Accept this run as the new normal
        type: boolean

permissions:
  actions: read
  contents: read
  pull-requests: write

jobs:
  report:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install -r requirements.txt

      # Add here the steps that write the traces, dumps or final.mlir.

      - name: Fetch the baseline
        if: ${{ !inputs.new_baseline }}
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: ${{ github.base_ref || github.ref_name }}
        # Only a passing run uploads `baseline`, so a regression stays red. A fork's branch can have any name.
        run: |
          run=$(gh api "repos/$GITHUB_REPOSITORY/actions/artifacts?name=baseline&per_page=100" | jq -r '
            [.artifacts[] | select(.expired | not) | .workflow_run
              | select(.head_branch == env.BRANCH and .head_repository_id == .repository_id) | .id] | max // empty')
          if [ -n "$run" ]; then
            gh run download "$run" --name baseline --dir baseline
          fi
        shell: bash

      - name: Build the report
        run: >-
          reportgen build reportgen.yaml --baseline baseline/report.json
          -o out/report.html --json out/report.json --markdown out/summary.md --junit out/junit.xml

      - name: Keep it as the next baseline
        if: ${{ github.event_name != 'pull_request' }}
        uses: actions/upload-artifact@v4
        with:
          name: baseline
          path: out/report.json
          overwrite: true

      - name: Publish the report
        if: ${{ !cancelled() && hashFiles('out/report.html') != '' }}
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: out/
          overwrite: true

      - name: Write the job summary
        if: ${{ !cancelled() && hashFiles('out/summary.md') != '' }}
        run: cat out/summary.md >> "$GITHUB_STEP_SUMMARY"

      - name: Comment on the pull request
        # The token of a fork's pull request cannot write.
        if: >-
          ${{ !cancelled() && hashFiles('out/summary.md') != ''
          && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file out/summary.md --edit-last --create-if-none
