"""Says which of the tests were submitted, passed, failed or are missing."""

import json
import os
from pathlib import Path

tests = json.loads(Path(os.environ["HOPQ_RESULTS"]).read_text(encoding="utf-8"))

passed = [test for test in tests if test["state"] == "finished"]
others = [test for test in tests if test["state"] != "finished"]
# A test has failed if it gave that verdict itself. One that was stopped, or never ran, gave none.
failed = [test for test in others if test["cause"] in ("exit_code", "signal")]
missing = [test for test in others if test["cause"] not in ("exit_code", "signal")]

print(f"submitted {len(tests)}, passed {len(passed)}, failed {len(failed)}, missing {len(missing)}")
for test in failed:
    how = f"signal {test['signal']}" if test["signal"] else f"exit code {test['exit_code']}"
    print(f"failed: {test['id']} ({how})")
for test in missing:
    print(f"missing: {test['id']} ({test['cause'] or 'never ran'})")
