"""The page that the report and the tab share: its data here, and its scripts in `static`."""

import pathlib

STATIC = pathlib.Path(__file__).with_name("static")
