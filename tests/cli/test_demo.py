import re
import subprocess
import sys


def test_the_origin_sees_the_hang_up_in_mid_stream(tmp_path):
    command = [sys.executable, "-X", "dev", "-W", "error", "-m", "trio_sse", "demo"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    assert result.stderr == ""
    assert "One task reads this answer" in result.stdout
    sent, total = map(int, re.search(r"having sent (\d+) of (\d+) words", result.stdout).groups())
    assert 45 <= sent < total
