"""What can be seen to be wrong. docs/diagnosis.md gives each rule and its reason."""

from __future__ import annotations

from ..rule import Rule
from . import fading, growth, setup, skipped

#: Those that point to one cause come first, since the others may be their consequences.
RULES: list[Rule] = [*skipped.RULES, *setup.RULES, *growth.RULES, *fading.RULES]
