# Compare a pull request's model with its base's. `export.py FOLDER` is yours: it writes a program and its record there.
name: etscope
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  compare:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          path: new
      - uses: actions/checkout@v4
        with:
          path: base
          ref: ${{ github.event.pull_request.base.sha }}
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -r new/requirements.txt # With torch, executorch and etscope.
      - run: for side in base new; do (cd $side && python export.py exported) || exit; done
      - run: etscope compare base/exported new/exported -o etscope.md
      - if: ${{ !cancelled() && hashFiles('etscope.md') != '' }}
        run: gh pr comment ${{ github.event.number }} --repo "$GITHUB_REPOSITORY" --body-file etscope.md
        env:
          GH_TOKEN: ${{ github.token }}
