"""Users' tables, and logs of decisions.

- `tables` and `numbers`: a table as people and spreadsheets save it.
- `log`: a log as it was written. `table_logs` and `array_logs` read one.
- `transitions`: a log in the terms of an environment, as a replay takes it.
- `loading`: from a run's settings to those.
"""
