"""The trusted core. `gate` says in what order to read it."""
