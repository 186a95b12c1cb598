# Stop a pull request whose model is worse than its base's. It needs no secret and no write access, so forks pass too.
name: etscope
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
permissions:
  contents: read
env:
  EXPORT: python export.py # Your own command, as it is.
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
      - name: Install
        run: pip install -r new/requirements.txt # With torch, executorch and etscope.
      - name: Export
        run: |
          for side in base new; do
            (cd $side && etscope profile --runs 1 -o ../captures/$side -- $EXPORT) || exit
          done
      - name: Compare
        env:
          # This label on the pull request lets new weights through.
          ACCEPT: ${{ contains(github.event.pull_request.labels.*.name, 'new weights') && 'outputs' || '' }}
        run: |
          status=0
          etscope compare captures/base captures/new --accept "$ACCEPT" -o etscope.md || status=$?
          cat etscope.md >> "$GITHUB_STEP_SUMMARY"
          exit $status
