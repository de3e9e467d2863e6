from mxhist.stats import tags
from mxhist.stats.table import Key

import pytest


@pytest.mark.parametrize("prefix", ["", "G", "my-net", "a/b"])
@pytest.mark.parametrize("column", tags.FAMILIES)
def test_a_tag_parses_back(prefix, column):
    key = Key(*column, "" if column[0] == "model" else "body.0-x/1")
    assert tags.parse(tags.tag_of(prefix, key)) == (prefix, key)


@pytest.mark.parametrize("tag", ["loss", "gradient_norm_2", "my_gradient_norm", "update_ratio/"])
def test_other_tags_do_not(tag):
    assert tags.parse(tag) is None
