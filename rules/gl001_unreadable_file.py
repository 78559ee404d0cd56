"""A file cannot be read, parsed or analysed.

The message gives the cause and, where there is one, the position: a syntax error, an encoding that Python would
reject, a damaged notebook, a missing permission, or source too large or too deeply nested to parse safely. Nothing
in that file was checked. The other files still are.

## Bad

```python
print "loss", 0.25
```

## Good

```python
print("loss", 0.25)
```

## Fix

None. Repair the file, or exclude it if it is not meant to be Python 3.
"""

from __future__ import annotations

from gradlint.rules._rule import Rule

# The readers raise this one before there are any events.
RULE = Rule("GL001", "unreadable-file", __doc__, lambda event, places: None)
