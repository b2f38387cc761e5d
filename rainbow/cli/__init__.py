"""The command line: one module a command. Each imports heavy libraries only when it runs."""
