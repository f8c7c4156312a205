import re

import pytest
from helpers import CHECKOUT, python


@pytest.mark.parametrize("page", ["python.md", "ssei.md"])
def test_the_examples_of_a_page_run_and_their_assertions_hold(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), flags=re.DOTALL)
    assert blocks and all("assert" in block for block in blocks)
    python("-c", "\n".join(blocks), cwd=tmp_path)
